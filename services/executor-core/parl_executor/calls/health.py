"""Whether a tool's `implicit_deps` are healthy, by health checks and other tools' breakers."""

import asyncio
import time
from collections.abc import Iterable
from math import inf
from secrets import token_hex

from parl_executor.calls.attempts import failure_of
from parl_executor.calls.timeouts import Raised, run_with_timeout
from parl_executor.tool import Tool
from parl_infra.ports import Store
from parl_infra.tasks import Tasks, now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import Call
from parl_schemas.settings import Settings

_CHECK_TIMEOUT_MS = 2000
_MAX_RESULTS = 10_000

_Subject = tuple[str, str | None]  # A check or a tool, and the tenant if it is a tenant's breaker.


class BreakerState(Versioned):
    """Kept in the store, and written by the executor whose breaker changed last."""

    open: bool


class Health:
    def __init__(
        self, checks: Iterable[Tool], store: Store, settings: Settings, tasks: Tasks
    ) -> None:
        self._checks = {check.spec.name: check for check in checks}
        self._store = store
        self._settings = settings
        self._tasks = tasks
        self._results: dict[_Subject, tuple[float, str | None]] = {}
        self._refreshing: dict[_Subject, asyncio.Task[None]] = {}

    async def first_problem(self, names: list[str], tenant: str) -> str | None:
        """Why a dependency is unhealthy, or None. Waits only if the last check is long past."""
        subjects: list[_Subject] = [(name, None) for name in names]
        subjects += [(name, tenant) for name in names if name not in self._checks]
        interval, results = self._settings.health_interval_ms / 1000, self._results
        needed = []
        for subject in subjects:
            age = time.monotonic() - results[subject][0] if subject in results else inf
            if age > interval and subject not in self._refreshing:
                self._refreshing[subject] = self._tasks.spawn(self._refresh(subject))
            if age > 2 * interval:
                needed.append(self._refreshing[subject])
        if needed:
            await asyncio.wait(needed)
        return next(filter(None, (results[one][1] for one in subjects if one in results)), None)

    def publish_breaker(self, tool: str, tenant: str | None, is_open: bool) -> None:
        """The state expires unless a probe fails again, so an idle tool is not down for good."""
        self._remember((tool, tenant), "its breaker is open" if is_open else None)
        value, lasts_ms = encode(BreakerState(open=is_open)), 2 * self._settings.breaker_open_ms
        self._tasks.spawn(self._store.put(_key(tool, tenant), value, lasts_ms))

    def _remember(self, subject: _Subject, cause: str | None) -> None:
        results = self._results
        if results.pop(subject, None) is None and len(results) >= _MAX_RESULTS:
            del results[next(iter(results))]
        results[subject] = (time.monotonic(), cause and f"{subject[0]} is unhealthy: {cause}")

    async def _refresh(self, subject: _Subject) -> None:
        if (check := self._checks.get(subject[0])) is not None:
            self._remember(subject, await run_check(check, self._settings))
        else:
            value = await self._store.get(_key(*subject))
            is_open = value is not None and BreakerState.model_validate_json(value).open
            self._remember(subject, "its breaker is open" if is_open else None)
        del self._refreshing[subject]


async def run_check(check: Tool, settings: Settings) -> str | None:
    """Returns why the check failed, or None if it passed."""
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
    returned = await run_with_timeout(lambda: check.bind(call)(), timeout_ms, call.tool)
    if isinstance(returned, Raised):
        return failure_of(returned, timeout_ms)[1]
    return "it gave false" if returned is False else None


def _key(tool: str, tenant: str | None) -> str:
    return f"parl:breaker:{tool}" if tenant is None else f"tenant:{tenant}:breaker:{tool}"
