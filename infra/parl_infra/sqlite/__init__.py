"""The log and the store of an embedded engine, in one SQLite file."""
