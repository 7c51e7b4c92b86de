"""Whether the things that a tool depends on are healthy: checks, and other tools' breakers."""

import asyncio
from collections.abc import Iterable
from secrets import token_hex
from time import monotonic

from parl_executor.attempts import failure_of, timed
from parl_executor.tool import Tool
from parl_infra.store import Store
from parl_infra.tasks import Tasks, now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import Call
from parl_schemas.settings import Settings

_CHECK_TIMEOUT_MS = 2000


class Standing(Versioned):
    """In the store, from the executor whose breaker last moved."""

    open: bool


class Health:
    def __init__(
        self, checks: Iterable[Tool], store: Store, settings: Settings, tasks: Tasks
    ) -> None:
        self._checks = {check.spec.name: check for check in checks}
        self._store = store
        self._settings = settings
        self._tasks = tasks
        self._findings: dict[str, tuple[float, str | None]] = {}
        self._looking: dict[str, asyncio.Task[None]] = {}

    async def fault(self, names: Iterable[str]) -> str | None:
        """What is unhealthy. A call waits for a look only if the last one is long past."""
        names, interval = list(names), self._settings.health_interval_ms / 1000
        needed = []
        for name in names:
            age = monotonic() - self._findings[name][0] if name in self._findings else None
            if (age is None or age > interval) and name not in self._looking:
                self._looking[name] = self._tasks.spawn(self._look(name))
            if age is None or age > 2 * interval:
                needed.append(self._looking[name])
        if needed:
            await asyncio.wait(needed)
        return next(filter(None, (self._findings[name][1] for name in names)), None)

    def announce(self, tool: str, is_open: bool) -> None:
        """It lapses unless a probe fails again: a tool that nobody calls is not down for good."""
        self._note(tool, "its breaker is open" if is_open else None)
        lasts_ms = 2 * self._settings.breaker_open_ms
        self._tasks.spawn(self._store.put(_key(tool), encode(Standing(open=is_open)), lasts_ms))

    def _note(self, name: str, cause: str | None) -> None:
        self._findings[name] = (monotonic(), cause and f"{name} is unhealthy: {cause}")

    async def _look(self, name: str) -> None:
        if name in self._checks:
            self._note(name, await run_check(self._checks[name], self._settings))
        else:
            value = await self._store.get(_key(name))
            is_open = value is not None and Standing.model_validate_json(value).open
            self._note(name, "its breaker is open" if is_open else None)
        del self._looking[name]


async def run_check(check: Tool, settings: Settings) -> str | None:
    """Why it is unhealthy, if it is."""
    timeout_ms, now = check.spec.profile.timeout_ms or _CHECK_TIMEOUT_MS, now_ms()
    call = Call(
        request_id=f"check-{token_hex(8)}",
        call="0",
        step=0,
        attempt=1,
        app="",
        tool=check.spec.name,
        args={},
        timeout_ms=timeout_ms,
        max_result_bytes=settings.max_result_bytes,
        created_at=now,
        dispatched_at=now,
    )
    returned = await timed(lambda: check.bind(call)(), timeout_ms)
    if (failed := failure_of(returned, timeout_ms)) is not None:
        return failed[1]
    return "it gave false" if returned is False else None


def _key(tool: str) -> str:
    return f"parl:breaker:{tool}"
