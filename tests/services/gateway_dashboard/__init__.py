"""A package, so that its engine and its browser end with its last test."""
