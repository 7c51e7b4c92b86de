"""How a client reaches an engine."""
