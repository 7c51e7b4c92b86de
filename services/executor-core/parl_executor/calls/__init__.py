"""Making an attempt at a call, once the gates have admitted the call.

`attempts` calls the tool, under `timeouts` and `telemetry`. `exclusive` adds a lock and a ledger
claim, helped by `overruns` and `sole_delivery`. `shared_results` has the cache and coalescing.
`health` runs the checks that tools depend on. `tool_state` is what an executor keeps for each
tool, including the counters of `meters`.
"""
