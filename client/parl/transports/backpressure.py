"""Back-pressure: a client's submits stay only so far ahead of the engine.

Submits and results share one log. If submits come faster than the engine works, they bury the
results of the runs in flight, so that memory fills and hardly any run ends. The limit is on how far
the engine has read, not on open runs, so runs that wait for a person or a slow tool hold nothing
up.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from parl_schemas.errors import OverQuota

CONFIRM_EVERY = 128  # Submits between two checks that the engine has read them.
MAX_AHEAD = 4 * CONFIRM_EVERY
_RETRY_AFTER_MS = 1000


class Backpressure:
    def __init__(self, catch_up: Callable[[], Coroutine[Any, Any, None]], max_waiting: int) -> None:
        self._catch_up = catch_up
        self._max_waiting = max_waiting
        self._passed = 0
        self._allowed = MAX_AHEAD
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._confirmations: set[asyncio.Task[None]] = set()

    async def acquire(self) -> None:
        """Waits for room to submit, in order of arrival. Raises `OverQuota` if too many wait."""
        if self._passed < self._allowed:
            self._pass()
        elif len(self._waiting) < self._max_waiting:
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn
        else:
            waiting = f"{self._max_waiting} submits wait for it (max_waiting_submits)"
            raise OverQuota(f"the engine is behind, and {waiting}", _RETRY_AFTER_MS)

    def _pass(self) -> None:
        self._passed += 1
        if not self._passed % CONFIRM_EVERY:
            task = asyncio.create_task(self._catch_up())
            self._confirmations.add(task)
            task.add_done_callback(self._confirmed)

    def _confirmed(self, task: asyncio.Task[None]) -> None:
        """Lets more submits through, even after a failure: each will then get the error."""
        self._confirmations.remove(task)
        if not task.cancelled():
            task.exception()
        self._allowed += CONFIRM_EVERY
        while self._waiting and self._passed < self._allowed:
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
                self._pass()
