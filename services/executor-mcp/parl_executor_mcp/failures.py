"""What a failed request shows about whether the tool ran."""

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from parl_executor_mcp.http import network_fault, words
from parl_executor_mcp.transport import Exchange, Unsent
from parl_schemas.errors import NotApplied, Refused, ToolError

_TURNED_AWAY = {401, 403, 405, 406, 410, 411, 413, 414, 415, 431}
_TRY_LATER = {404, 408, 421, 425, 429}  # A proxy may answer 404 while its server restarts.
_STALE = {types.HEADER_MISMATCH, types.UNSUPPORTED_PROTOCOL_VERSION}
# Servers also give these after the tool has run, as when its result fails their own checks.
_FROM_THE_TOOL = {
    types.INVALID_PARAMS,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.URL_ELICITATION_REQUIRED,
}


class Reported(Exception):
    """The tool says that it failed. Its `errors` key says what that means."""


def classify(error: MCPError, seen: Exchange) -> Exception:
    # Not by the error's cause: that is a ConnectError too when the SDK fails to resume the
    # stream of a call that is already running.
    if seen.unconnected is not None:
        return Unsent(network_fault(seen.unconnected))
    if isinstance(error, ConnectionClosedError):
        return ToolError("the connection was lost before the server answered")
    status, wait = seen.status or 200, seen.retry_after_ms
    text = f"{words(error)} ({f'HTTP {status}' if status >= 400 else f'error {error.code}'})"
    if error.code in _FROM_THE_TOOL:
        return Reported(text)
    if seen.session_is_gone or (status == 400 and error.code in _STALE):
        return Unsent(text)
    # A 404 in a session that is alive is the tool's own.
    if status in _TRY_LATER and not (status == 404 and seen.had_session):
        return NotApplied(text, retry_after_ms=wait)
    if status in _TURNED_AWAY or error.code == types.METHOD_NOT_FOUND:
        return Refused(text)
    return ToolError(text, retry_after_ms=wait)
