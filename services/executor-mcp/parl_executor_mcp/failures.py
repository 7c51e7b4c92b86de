"""Decides from a failed request whether the tool may have run."""

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from parl_executor.declaring.http_statuses import RETRY_LATER
from parl_executor_mcp.http import error_text, network_fault
from parl_executor_mcp.transport import STALE, Exchange, NotSent
from parl_schemas.errors import NotApplied, Refused, ToolError

# Fewer than for a plain API, since MCP carries a tool's own errors in 400 and 404.
_REJECTED = {401, 403, 405, 407, 410, 411, 413, 414, 415, 431}
# Servers also return these after the tool has run: when the result fails the server's own checks,
# or when the tool passes on the error of another server.
_FROM_THE_TOOL = {
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.URL_ELICITATION_REQUIRED,
}


class ToolReportedError(Exception):
    """The tool itself reported a failure. The table's `errors` key says how to treat that."""


def classify(error: MCPError, exchange: Exchange, is_write: bool) -> Exception:
    # Not judged by the error's cause, which is also a ConnectError when the SDK fails to resume the
    # stream of a call that is already running.
    if exchange.connect_error is not None:
        return NotSent(network_fault(exchange.connect_error))
    if isinstance(error, ConnectionClosedError):
        return ToolError("the connection was lost before the server answered")
    status, wait = exchange.status or 200, exchange.retry_after_ms
    text = f"{error_text(error)} ({f'HTTP {status}' if status >= 400 else f'error {error.code}'})"
    if exchange.connection_is_stale or (not is_write and status == 400 and error.code in STALE):
        return NotSent(text)
    # A proxy gives a bare 404 while its server restarts. A tool's error would be JSON.
    if status in RETRY_LATER or (status == 404 and not (exchange.is_json or exchange.had_session)):
        return NotApplied(text, retry_after_ms=wait)
    if error.code in _FROM_THE_TOOL:
        return ToolReportedError(text)
    return Refused(text) if status in _REJECTED else ToolError(text, retry_after_ms=wait)
