"""The host in one process, on SQLite."""
