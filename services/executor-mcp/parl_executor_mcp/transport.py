"""The interface that a connection needs from stdio and HTTP, beyond what the SDK gives."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mcp import types

# The errors of a server that has changed since the connection was made.
STALE = {types.HEADER_MISMATCH, types.UNSUPPORTED_PROTOCOL_VERSION}


class NotSent(Exception):
    """The server can't have run the call, so it may be sent again."""


@dataclass
class Exchange:
    """What happened to one HTTP request, which the SDK's exceptions don't reveal."""

    connect_s: float
    begun: bool = False
    connect_error: Exception | None = None
    status: int | None = None
    had_session: bool = False
    is_json: bool = False
    connection_is_stale: bool = False  # A ping was refused in the same way.
    retry_after_ms: int | None = None


current_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)
"""The SDK sends each request in a copy of its caller's context, so the HTTP client sees this."""


class Transport(ABC):
    """Each instance serves one connection."""

    key: str  # The table's key that locates the server, for error messages.
    is_remote: bool

    @abstractmethod
    def open(self, on_lost: Callable[[], None]) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        """Opens the SDK's pair of streams, and calls `on_lost` if the server goes away."""

    @abstractmethod
    def explain(self, error: BaseException) -> Exception:
        """Why the connection could not be made, as a ConfigError or as Unreachable."""


in_connection = ContextVar("in_connection", default=False)
"""True in the tasks that the SDK starts for one of PARL's connections."""


def _is_for_others(record: logging.LogRecord) -> bool:
    is_ours = in_connection.get() or current_exchange.get() is not None
    return not is_ours or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)


# These loggers print each request's URL, and tracebacks for errors that PARL reports itself. Either
# may quote a secret.
for _name in ("mcp.client.stdio", "mcp.client.streamable_http", "httpx2"):
    logging.getLogger(_name).addFilter(_is_for_others)
