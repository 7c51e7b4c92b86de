"""The HTTP API and the dashboard.

`service` runs the `app` on a `listener`. A request passes the `guard` (`origins`, `tokens`,
`capacity`) and reaches one of the `routes`, which reads it with `parameters` and `bodies` and calls
the `engine` in its `context`. `writes` lists what a cancel would undo, `errors` shapes each
refusal, and `openapi` describes it all.
"""
