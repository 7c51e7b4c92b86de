"""Making a call."""
