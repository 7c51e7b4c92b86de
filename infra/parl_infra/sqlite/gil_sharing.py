"""Lets the SQLite thread run while the event loop is never idle.

The thread needs the GIL back after each call into SQLite. A busy loop drops the GIL at each poll,
too briefly for the thread to take it, and each drop restarts the wait after which the thread could
demand it. So without a pause, a commit could take minutes.
"""

import asyncio
import threading
import time
from typing import Any

_CHECK_EVERY_S = 0.002
_HAND_OVER_S = 0.0001  # Long enough for the thread to wake.
_MAX_PAUSE_S = 0.05


class GilSharing:
    def __init__(self) -> None:
        self.working = threading.Lock()
        """The thread holds it for its statements, but not while it waits for a lock or a sync."""
        self._awaited: asyncio.Future[Any] | None = None

    def watch(self, work: asyncio.Future[Any]) -> None:
        """Until this work of the thread's is done, a busy loop pauses for up to half its time."""
        if self._awaited is None:
            self._check_later()
        self._awaited = work

    def _check_later(self) -> None:
        asyncio.get_running_loop().call_later(_CHECK_EVERY_S, self._check, time.thread_time())

    def _check(self, cpu_before_s: float) -> None:
        if self._awaited is None or self._awaited.done():
            self._awaited = None
            return
        if (busy_s := time.thread_time() - cpu_before_s) > _CHECK_EVERY_S / 2:
            time.sleep(_HAND_OVER_S)
            if self.working.acquire(timeout=min(busy_s, _MAX_PAUSE_S)):
                self.working.release()
        self._check_later()
