"""Tools that are declared in parl.toml."""
