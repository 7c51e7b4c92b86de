"""The services wired together in one process."""
