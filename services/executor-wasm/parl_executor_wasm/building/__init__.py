"""`parl init` and `parl build`: from a template to a WASM module.

`project` creates a project, and picks a builder for each module: `python/`, or `rust`, which runs
the cargo that `rust_toolchain` finds.
"""
