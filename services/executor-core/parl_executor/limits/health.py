"""Whether the things that a tool depends on are healthy: checks, and other tools' breakers."""

import asyncio
import time
from collections.abc import Iterable
from math import inf
from secrets import token_hex

from parl_executor.calls.attempts import failure_of
from parl_executor.calls.timing import timed
from parl_executor.tool import Tool
from parl_infra.ports import Store
from parl_infra.tasks import Tasks, now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import Call
from parl_schemas.settings import Settings

_CHECK_TIMEOUT_MS = 2000
_MAX_FINDINGS = 10_000

_Subject = tuple[str, str | None]  # A check or a tool, and the tenant if it is a tenant's breaker.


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
        self._findings: dict[_Subject, tuple[float, str | None]] = {}
        self._looking: dict[_Subject, asyncio.Task[None]] = {}

    async def fault(self, names: list[str], tenant: str) -> str | None:
        """What is unhealthy. A call waits for a look only if the last one is long past."""
        subjects: list[_Subject] = [(name, None) for name in names]
        subjects += [(name, tenant) for name in names if name not in self._checks]
        interval, findings = self._settings.health_interval_ms / 1000, self._findings
        needed = []
        for subject in subjects:
            age = time.monotonic() - findings[subject][0] if subject in findings else inf
            if age > interval and subject not in self._looking:
                self._looking[subject] = self._tasks.spawn(self._look(subject))
            if age > 2 * interval:
                needed.append(self._looking[subject])
        if needed:
            await asyncio.wait(needed)
        return next(filter(None, (findings[one][1] for one in subjects if one in findings)), None)

    def announce(self, tool: str, tenant: str | None, is_open: bool) -> None:
        """It lapses unless a probe fails again: a tool that nobody calls is not down for good."""
        self._note((tool, tenant), "its breaker is open" if is_open else None)
        value, lasts_ms = encode(Standing(open=is_open)), 2 * self._settings.breaker_open_ms
        self._tasks.spawn(self._store.put(_key(tool, tenant), value, lasts_ms))

    def _note(self, subject: _Subject, cause: str | None) -> None:
        findings = self._findings
        if findings.pop(subject, None) is None and len(findings) >= _MAX_FINDINGS:
            del findings[next(iter(findings))]
        findings[subject] = (time.monotonic(), cause and f"{subject[0]} is unhealthy: {cause}")

    async def _look(self, subject: _Subject) -> None:
        if (check := self._checks.get(subject[0])) is not None:
            self._note(subject, await run_check(check, self._settings))
        else:
            value = await self._store.get(_key(*subject))
            is_open = value is not None and Standing.model_validate_json(value).open
            self._note(subject, "its breaker is open" if is_open else None)
        del self._looking[subject]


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
    returned = await timed(lambda: check.bind(call)(), timeout_ms, call.tool)
    if (failed := failure_of(returned, timeout_ms)) is not None:
        return failed[1]
    return "it gave false" if returned is False else None


def _key(tool: str, tenant: str | None) -> str:
    return f"parl:breaker:{tool}" if tenant is None else f"tenant:{tenant}:breaker:{tool}"
