"""Tells Ctrl-C from other cancellations, since only Ctrl-C means that runs should be stopped."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def noticing_ctrl_c() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C was pressed. The existing handler still runs."""
    previous, pressed = signal.getsignal(signal.SIGINT), False
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        previous(number, frame)

    signal.signal(signal.SIGINT, handle)
    try:
        yield lambda: pressed
    finally:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, previous)


@contextmanager
def next_ctrl_c_ends_process() -> Iterator[Callable[[], None]]:
    """Wraps `asyncio.run`, and gives a function to call after the first Ctrl-C.

    By default `asyncio.run` answers a second Ctrl-C by cancelling every task and waiting, which a
    stubborn tool can hold up. Dying at once is safe, as the run is in the log.
    """
    previous, armed = signal.getsignal(signal.SIGINT), False

    def arm() -> None:
        nonlocal armed
        if previous is not None and threading.current_thread() is threading.main_thread():
            armed = True
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    try:
        yield arm
    finally:
        if armed:
            signal.signal(signal.SIGINT, previous)
