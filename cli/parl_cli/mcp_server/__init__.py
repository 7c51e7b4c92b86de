"""PARL as an MCP server. `run_plan` stands for the whole catalog, and `list_tools` shows it."""
