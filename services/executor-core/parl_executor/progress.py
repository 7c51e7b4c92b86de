"""`Context.emit`: a running tool's values, on their way to its run's log."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from itertools import count
from typing import Any

from parl_schemas.messages import Call
from parl_schemas.records import Progress
from parl_schemas.values import BadValue, plain

MAX_BYTES = 64_000  # Well under a blob's size, as a blob could be overtaken by the call's result.

Log = Callable[[Progress], None]
_log: ContextVar[Log | None] = ContextVar("parl_progress_log", default=None)


def logging_to(log: Log | None) -> Context:
    """The context variables for an executor's calls. Several engines may share one app's tools."""
    context = Context()
    context.run(_log.set, log)
    return context


def emitter(call: Call, is_text: bool = False) -> Callable[[Any], None]:
    """With `is_text`, the values are the pieces of one reply of a model."""
    pieces = count() if is_text else None
    log, loop = _log.get(), asyncio._get_running_loop()

    def emit(value: Any) -> None:
        try:
            value, size = plain(value, MAX_BYTES)
        except BadValue as bad:
            message = f"the emitted value {bad}".removesuffix(" (max_result_bytes)")
            raise ValueError(message) from None
        if log is None or loop is None:
            return
        run: dict[str, Any] = {"request_id": call.request_id, "tenant": call.tenant}
        record = Progress(**run, call=call.call, attempt=call.attempt, value=value, size=size)
        if pieces is not None:
            record.piece = next(pieces)
        if asyncio._get_running_loop() is loop:
            log(record)
        else:
            with suppress(RuntimeError):  # The thread has outlived its engine.
                loop.call_soon_threadsafe(log, record)

    return emit
