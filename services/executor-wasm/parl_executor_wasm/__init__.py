"""Runs WASM modules on wasmtime: agents, turn by turn, and plain tools."""
