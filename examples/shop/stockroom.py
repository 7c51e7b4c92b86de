"""An MCP server, with made-up stock."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("stockroom", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: str) -> int:
    """How many of an item are on the shelf."""
    return {"tea": 12}.get(item, 0)


if __name__ == "__main__":
    server.run()
