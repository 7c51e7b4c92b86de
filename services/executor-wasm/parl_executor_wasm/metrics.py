"""The Prometheus metrics of WASM instances."""

from prometheus_client import Counter, Gauge

# This only rises, but the library would add "_total" to the name of a Counter.
OOMS = Gauge("parl_wasm_instance_oom_count", "WASM instances that have run out of memory")
FAULTS = Counter("parl_wasm_faults", "WASM instances that have failed", ["cause"])
INSTANCES = Gauge("parl_wasm_instances", "Agents' instances that are in memory")
RESTORES = Counter("parl_wasm_restores", "Agents' instances that were brought back", ["source"])
