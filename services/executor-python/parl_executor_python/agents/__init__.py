"""An app's async functions as agents.

`agent` declares one, and `linting` warns of code in it that would differ on replay. `instance` is
one run of it. That runs on a `loop` of its own, whose requests `call_log` matches with the run's
log. `tool_functions` turns a call of a tool's function into such a request, with `values`, and
`guards` stops what would go around the engine. `failures` describes an exception, and `checking`
tries code against a recorded run.

An agent from another framework makes `steps`, whose work `step_tool` does. `recording` turns what
such work gives into JSON, and `api_keys` keeps keys out of its errors.
"""
