"""Turns an exception into a `fail` command, and formats tracebacks without the SDK's frames."""

import asyncio
import traceback
from collections.abc import Iterable
from traceback import FrameSummary, StackSummary, TracebackException
from types import FrameType

from parl_agent import wire
from parl_agent.errors import Error

_LIBRARY = "/python/"
_SDK_FILES = ("parl_agent/", "/python/asyncio/events.py", "<frozen importlib", "/0/parl_boot.py")
_FRAMES = 40  # A traceback keeps only this many innermost frames.
_CAUSES = {MemoryError: "memory", RecursionError: "stack", AssertionError: "panic"}


def fail(error: str, cause: str = "error") -> str:
    return wire.command("fail", {"error": wire.readable(error), "cause": cause})


def report(error: BaseException) -> tuple[str, str]:
    """The command that ends the run, and a traceback if one would help."""
    first = _first(error)
    if isinstance(first, Error):
        return fail(str(first)), ""
    cause = next((cause for kind, cause in _CAUSES.items() if isinstance(first, kind)), "error")
    return fail(_summary(first), cause), format_traceback(error)


def format_traceback(error: BaseException) -> str:
    """As Python prints it, without the SDK's own frames."""
    whole = TracebackException.from_exception(error, limit=-_FRAMES, lookup_lines=False)
    waiting = [whole]
    while waiting:
        each = waiting.pop()
        each.stack = _without_sdk_frames(each.stack)
        waiting += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
    return "".join(whole.format())


def format_stack(frame: FrameType | None) -> str:
    """Where the agent was when the host stopped it, or "" if it wasn't in its own code."""
    innermost = StackSummary.extract(traceback.walk_stack(frame), limit=20)
    stack = _without_sdk_frames(reversed(innermost))
    return "".join(["Stopped at (most recent call last):\n", *stack.format()]) if stack else ""


def _first(error: BaseException) -> BaseException:
    """The first exception inside any groups, since a group's own message says nothing."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _summary(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return "the agent was cancelled by its own code, or awaited a task that was"
    try:
        message = str(error)
    except Exception:
        message = ""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not frame.f_code.co_filename.startswith((_LIBRARY, "<", *_SDK_FILES)):
            place = f" ({frame.f_code.co_filename}:{line})"
    return f"{type(error).__name__}{': ' if message else ''}{message}{place}"


def _without_sdk_frames(frames: Iterable[FrameSummary]) -> StackSummary:
    return StackSummary.from_list([f for f in frames if not f.filename.startswith(_SDK_FILES)])
