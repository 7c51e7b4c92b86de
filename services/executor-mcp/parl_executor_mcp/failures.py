"""What a failed request shows about whether the tool ran."""

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from parl_executor.declaring.http_statuses import NOT_NOW
from parl_executor_mcp.http import network_fault, words
from parl_executor_mcp.transport import STALE, Exchange, Unsent
from parl_schemas.errors import NotApplied, Refused, ToolError

# Fewer than for a plain API, since MCP carries a tool's own errors in 400 and 404.
_TURNED_AWAY = {401, 403, 405, 407, 410, 411, 413, 414, 415, 431}
# Servers also give these after the tool has run: when its result fails their own checks, or when
# it passes on the error of a server that it called.
_FROM_THE_TOOL = {
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.URL_ELICITATION_REQUIRED,
}


class Reported(Exception):
    """The tool says that it failed. Its `errors` key says what that means."""


def classify(error: MCPError, seen: Exchange, is_write: bool) -> Exception:
    # Not by the error's cause: that is a ConnectError too when the SDK fails to resume the
    # stream of a call that is already running.
    if seen.unconnected is not None:
        return Unsent(network_fault(seen.unconnected))
    if isinstance(error, ConnectionClosedError):
        return ToolError("the connection was lost before the server answered")
    status, wait = seen.status or 200, seen.retry_after_ms
    text = f"{words(error)} ({f'HTTP {status}' if status >= 400 else f'error {error.code}'})"
    if seen.connection_is_stale or (not is_write and status == 400 and error.code in STALE):
        return Unsent(text)
    # A proxy answers so while its server restarts. A tool's error would have come as JSON.
    if status in NOT_NOW or (status == 404 and not (seen.is_json or seen.had_session)):
        return NotApplied(text, retry_after_ms=wait)
    if error.code in _FROM_THE_TOOL:
        return Reported(text)
    return Refused(text) if status in _TURNED_AWAY else ToolError(text, retry_after_ms=wait)
