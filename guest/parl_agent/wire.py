"""Writing commands as JSON, and collecting those of one turn."""

import dataclasses
import json
from collections.abc import Awaitable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from parl_agent.printing import Printed


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    advice = "; await it first" if isinstance(value, Awaitable) else ""
    raise TypeError(f"a value of type {type(value).__name__} can't be written as JSON{advice}")


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
)


def command(op: str, fields: Mapping[str, Any]) -> str:
    return dump({"op": op, **fields})


def dump(value: object) -> str:
    text = _ENCODER.encode(value)
    if not text.isascii():
        text.encode()  # A lone surrogate raises here, rather than trapping later.
    return text


def readable(text: str) -> str:
    """The text with an escape in place of anything that UTF-8 can't hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class Outbox:
    """The commands of the turn so far."""

    def __init__(self) -> None:
        self.printed = Printed()
        self._requests: dict[int, str] = {}
        self._cancelled: list[int] = []

    def request(self, id: int, op: str, fields: Mapping[str, Any]) -> None:
        self.add(id, command(op, {"id": id, **fields}))

    def add(self, id: int, request: str) -> None:
        self._requests[id] = request

    def cancel(self, id: int) -> None:
        if self._requests.pop(id, None) is None:  # An unsent request is simply dropped.
            self._cancelled.append(id)

    def reply(self, ending: list[str] | None = None, note: str = "") -> str:
        """Empties the outbox into a reply. An `ending` cancels the requests, so none is sent."""
        text = self.printed.take() + readable(note)
        commands = [command("log", {"text": text})] if text else []
        if ending is None:
            commands += (command("cancel", {"id": id}) for id in self._cancelled)
            commands += self._requests.values()
        reply = f'{{"commands":[{",".join(commands + (ending or []))}]}}'
        self._requests.clear()
        self._cancelled.clear()
        return reply
