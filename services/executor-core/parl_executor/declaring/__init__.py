"""Helpers for the kinds of tool that are declared in parl.toml.

`tables` reads a tool's table, and `defaults` passes a server's profile keys on to its tools.
`schemas` checks arguments, and `references` checks the names that profiles mention. `auth`,
`secrets` and `http_statuses` serve the kinds that talk to a server.
"""
