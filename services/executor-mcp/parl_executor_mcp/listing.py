"""Reads every page of a server's list of tools.

By the 2026 specification an empty `nextCursor` is an ordinary cursor, but many servers send it for
"no more". So the cursor is followed, and the answer shows which was meant: a server with no more
tools repeats its first page, returns nothing, or refuses the cursor.
"""

import logging

from mcp import types
from mcp.client import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from parl_schemas.errors import Unreachable

log = logging.getLogger("parl")

MAX_PAGES = 1000


async def list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: set[str] = set()
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or isinstance(error, ConnectionClosedError | RequestTimeoutError):
                raise
            if error.code != types.INVALID_PARAMS:
                log.warning(
                    "an MCP server answered its own empty cursor with the error %d, so its list "
                    "of tools is taken to end there; check that none is missing",
                    error.code,
                )
            return tools
        has_new = any(tool.name not in tools for tool in page.tools)
        if cursor == "" and not has_new and (page.tools or page.next_cursor in cursors):
            return tools
        tools |= {tool.name: tool for tool in page.tools}
        if (cursor := page.next_cursor) is None:
            return tools
        if cursor and cursor in cursors:
            raise Unreachable("its list of tools never ends: a cursor came twice")
        cursors.add(cursor)
    raise Unreachable(f"its list of tools never ends: it has over {MAX_PAGES} pages")
