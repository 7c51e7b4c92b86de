"""What may hold a call back."""
