"""Everything that crosses a process boundary or is stored, as Pydantic models.

`records` go into a run's log, `messages` leave the orchestrator, and `agents` and `abi` serve
agents. `outcomes`, `summaries` and `threads` are what users see. All build on `base`; `codec` and
`packing` turn them into bytes. `catalog` versions the `tools`, `limits` and `tenants`, and
`settings` joins the `sections`. `values`, `shapes`, `patterns` and `masking` check, type and mask
the JSON values inside them.
"""
