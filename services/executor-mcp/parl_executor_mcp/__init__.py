"""The tools of MCP servers.

`loading` reads the `tables`, starts each `server`, and makes a `tool` of each one that `names`
selects from the `listing`. A server has one `connection` at a time, over a `transport`: `stdio` or
`http`. `results` reads a reply, and `failures` decides whether a failed call may have run.
"""
