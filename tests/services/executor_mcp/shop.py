"""A server on the official SDK. `shop.py FOLDER [PORT]` notes what it does in FOLDER/journal."""

import asyncio
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import InputRequiredResult, ToolAnnotations
from pydantic import BaseModel

folder = Path(sys.argv[1])
server = MCPServer("shop", log_level="WARNING")
read = server.tool(annotations=ToolAnnotations(read_only_hint=True))


def note(line):
    with (folder / "journal").open("a") as journal:
        journal.write(f"{line}\n")


class Item(BaseModel):
    name: str
    cents: int


@read
def price(item: str) -> int:
    """The price of an item, in cents."""
    if item == "nothing":
        raise ToolError("there is no such item")
    return 100 * len(item)


@read
def prices(items: list[dict]) -> list[int | dict]:
    note(f"prices {len(items)}")
    return [
        {"error": "no such item"} if i["item"] == "nothing" else 100 * len(i["item"]) for i in items
    ]


@read
def describe(name: str) -> Item:
    return Item(name=name, cents=450)


@read
def stock() -> list[Item]:
    return [Item(name="tea", cents=450)]


@read
def photo():
    return Image(data=b"png", format="png")


@read
def same(value: int | None = 7) -> int | None:
    return value


@server.tool()
def book(room: str) -> dict[str, str]:
    note(f"book {room}")
    return {"id": f"b-{room}"}


@server.tool()
def unbook(id: str) -> None:
    note(f"unbook {id}")


@server.tool()
def charge(order_id: str, idempotency_key: str) -> str:
    return idempotency_key


@server.tool()
def ship() -> None:
    note("ship")
    raise TimeoutError("the carrier did not answer")


@server.tool()
def ask() -> str | InputRequiredResult:
    note("ask")
    return InputRequiredResult(request_state="again")


@server.tool()
async def hold() -> None:
    note("hold")
    await asyncio.Event().wait()


@server.tool()
def crash() -> None:
    note("crash")
    os._exit(1)


note(f"start {os.getpid()}")
if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
