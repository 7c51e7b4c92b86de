"""The index of similar runs: L2 snapshots, as vectors in Redis or in SQLite."""
