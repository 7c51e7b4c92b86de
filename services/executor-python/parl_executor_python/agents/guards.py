"""Stops an agent's own code from going around the engine: to the network, or into a tool's body.

These catch mistakes, and are no sandbox. They see what goes through Python's own modules, and so
not a C library's socket, nor every use of a connection that was opened before.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

from parl_agent import running
from parl_executor_python.agents.loop import NO_IO

_NETWORK = """
    socket.connect socket.bind socket.sendto socket.sendmsg socket.getaddrinfo
    socket.gethostbyname socket.gethostbyaddr http.client.send smtplib.send
"""
_PROCESSES = "subprocess.Popen os.system os.fork os.posix_spawn"
_THREADS = "_thread.start_new_thread _thread.start_joinable_thread"
_FORBIDDEN = {
    **dict.fromkeys(_NETWORK.split(), "use the network"),
    **dict.fromkeys(_PROCESSES.split(), "start a process"),
    **dict.fromkeys(_THREADS.split(), "start a thread"),
}
# A log handler may send its line anywhere, and an import runs only once.
_EXCUSED = ("logging", "importlib._bootstrap")


class RanOutsideEngine(BaseException):
    """Not an `Exception`: Python drops a profile function that raises, so a retry would run."""


@cache
def forbid_io() -> None:
    """An audit hook can't be removed, so a process gets it only with its first agent's turn."""
    sys.addaudithook(_audit)
    vars(asyncio.tasks)["set"] = _set_for_asyncio
    if sys.version_info < (3, 12):  # It lacks this one event, so a tool could run in a new thread.
        start = vars(threading)["_start_new_thread"]

        def audited_start(*args: Any) -> Any:
            _audit("_thread.start_new_thread", args)
            return start(*args)

        vars(threading)["_start_new_thread"] = audited_start


class _InGivenOrder(set[Any]):
    def __init__(self, items: list[Any]) -> None:
        super().__init__(items)
        self._order = dict.fromkeys(items)

    def __iter__(self) -> Iterator[Any]:
        return (item for item in self._order if item in self)


def _set_for_asyncio(items: Iterable[Any] = ()) -> set[Any]:
    """`as_completed` starts coroutines in the order of a set, and so of their addresses."""
    if running.turn.agent is None:
        return set(items)
    listed = list(items)
    return _InGivenOrder(listed) if any(map(asyncio.iscoroutine, listed)) else set(listed)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _FORBIDDEN and running.turn.agent is not None:
        for frame, _ in walk_stack(sys._getframe()):
            module = frame.f_globals.get("__name__")
            if module in _EXCUSED:
                return
            if module == "parl_agent.loop":
                break
        raise RuntimeError(NO_IO.format(_FORBIDDEN[event]))


def watcher(tools: Mapping[CodeType, str]) -> Callable[[FrameType, str, Any], None]:
    """A profile function that fails the run as the body of one of these tools is entered."""

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code in tools:
            name = tools[frame.f_code]
            error = RuntimeError(
                f"{name} is a tool that was registered without a decorator, so an agent calls it "
                f'as `await parl.call_tool("{name}", {{...}})`'
            )
            running.current().loop.fault = error
            raise RanOutsideEngine

    return watch


def restore_profile(profile: Any) -> None:
    """Before Python 3.12, cProfile shows as its `Profile`, which is no profile function."""
    if profile is None or callable(profile):
        sys.setprofile(profile)
    else:
        profile.enable()
