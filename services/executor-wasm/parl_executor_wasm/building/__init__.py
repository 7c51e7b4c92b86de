"""`parl init` and `parl build`: from a template to a WASM module."""
