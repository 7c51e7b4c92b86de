"""An MCP server on stdio. Its writes go to the file that its argument names."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("till", log_level="CRITICAL")


@server.tool()
def price(item: str) -> str:
    if item == "gold":
        raise ToolError("not for sale")
    return "450 cents"


@server.tool()
def charge(cents: int) -> str:
    with Path(sys.argv[1]).open("a") as file:
        file.write(f"{cents}\n")
    if cents == 13:
        os._exit(1)
    return f"charged {cents}"


server.run()
