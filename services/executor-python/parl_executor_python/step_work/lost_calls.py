"""Frameworks turn a time-out or a broken connection into a request that the model try again. But a
write may then have been made, so it must be in doubt instead."""

# By name, since each comes from a library that may not be installed.
_LOST = {"TimeoutError", "ConnectionError", "TransportError", "McpError", "MCPError"}
_LOST |= {"BrokenResourceError", "ClosedResourceError"}
_NOT_CALLED = (-32601, -32602)  # JSON-RPC's codes for an unknown method and for bad arguments.
_MAX_CAUSES = 10


def raise_if_lost(refusal: BaseException) -> None:
    """Raises the failure behind the refusal, if that leaves the call's fate unknown."""
    cause: BaseException | None = refusal
    for _ in range(_MAX_CAUSES):
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        elif cause is not None:
            cause = cause.__cause__ or cause.__context__
        is_lost = any(kind.__name__ in _LOST for kind in type(cause).__mro__)
        if cause is not None and is_lost and getattr(cause, "code", None) not in _NOT_CALLED:
            raise cause
