"""Running other programs, and installing them."""
