"""PARL as an MCP server. Its one tool, `run_plan`, stands for the whole catalog."""
