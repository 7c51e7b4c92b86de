"""An agent's exception as the text of its run's error, and a traceback of the user's own frames."""

import asyncio
import sysconfig
from functools import cache
from pathlib import Path
from traceback import FrameSummary, extract_tb

from parl_agent import Error
from parl_schemas.errors import describe_error
from parl_schemas.values import printable

_FRAMES = 20
_ENGINE = ("parl_agent", "parl_executor_python")
_OTHER_LOOP = ("attached to a different loop", "bound to a different event loop")


def summary(error: BaseException) -> str:
    first = _first(error)
    if isinstance(first, Error):
        return printable(str(first))
    if isinstance(first, asyncio.CancelledError):
        return "it was cancelled by its own code, or awaited a task that was"
    text = describe_error(first)
    if isinstance(first, RuntimeError) and any(words in text for words in _OTHER_LOOP):
        text = "it awaited a client or a lock that is not this run's own; make that a tool"
    place = "".join(f" ({_place(frame)})" for frame in _own_frames(error)[-1:])
    return printable(text) + place


def traceback(error: BaseException) -> str:
    """With the names of files and not their folders, since the run's callers can read it."""
    frames = _own_frames(error)[-_FRAMES:]
    lines = [f"  {_place(frame)}, in {frame.name}: {frame.line}\n" for frame in frames]
    return (
        printable("".join(["Traceback (most recent call last):\n", *lines]), 8000) if lines else ""
    )


def _first(error: BaseException) -> BaseException:
    """The first exception inside any groups, since a group's own message says nothing."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _place(frame: FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno}"


def _own_frames(error: BaseException) -> list[FrameSummary]:
    """If the app is itself installed as a package, other packages' frames can't be told apart."""
    frames = [
        frame
        for one in dict.fromkeys([error, _first(error)])
        for frame in extract_tb(one.__traceback__)
        if not any(part in _ENGINE for part in Path(frame.filename).parts)
    ]
    return [frame for frame in frames if not frame.filename.startswith(libraries())] or frames


@cache
def libraries() -> tuple[str, ...]:
    return ("<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
