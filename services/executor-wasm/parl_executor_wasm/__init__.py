"""Runs WASM modules on wasmtime: agents turn by turn, and plain tools.

service, lazy_host -> host    An agent's turns, on Kafka or embedded
program_module                The module whose turns run a plan in Python
instance_cache, snapshot_*    Instances between turns: in memory, and on disk (`dirty_pages`)
loading, tables -> tool       A module as a plain tool
steps -> instance -> native   One step of a guest, time-sliced by `runner`, read by `replies`
modules -> compiler, engine   Checking, storing and compiling a module (`binary`, `rewrite`)
building/, deploying/         `parl build` and `parl deploy`
"""
