"""PARL as an MCP server with two tools, each in the file of its name.

`run_plan` runs a plan over the whole catalog, and `list_tools` pages through the catalog. Only
`serving` knows the MCP SDK.
"""
