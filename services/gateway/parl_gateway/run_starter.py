"""Starts runs for callers, within `gateway_max_runs`, and fails fast while the log is down."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from parl_gateway.capacity import Capacity
from parl_gateway.engine import Run
from parl_infra.tasks import cancel
from parl_schemas.errors import ParlError, Unreachable
from parl_schemas.settings import Settings


class RunStarter:
    def __init__(self, settings: Settings, check_log: Callable[[], Awaitable[object]]) -> None:
        self._capacity = Capacity("unfinished runs", "gateway_max_runs", settings)
        # An older run is only waiting, for a person or in a sleep, so it no longer counts as load.
        self._count_for_s = settings.business_timeout_ms / 1000
        self._check_log = check_log
        self._log_is_down = False
        # By tenant and request_id. Each run counts once, however often its request is sent.
        self._watching: dict[tuple[str, str | None], asyncio.Task[None]] = {}

    async def start(
        self, tenant: str, request_id: str | None, submit: Callable[[], Awaitable[Run]]
    ) -> Run:
        if (tenant, request_id) in self._watching:
            return await self._submit(submit)
        self._capacity.acquire(tenant)
        try:
            run = await self._submit(submit)
        except BaseException:
            self._capacity.release(tenant)
            raise
        if (tenant, run.request_id) in self._watching:  # A copy of the request got there first.
            self._capacity.release(tenant)
        else:
            self._watching[tenant, run.request_id] = asyncio.create_task(self._watch(run))
        return run

    async def _submit(self, submit: Callable[[], Awaitable[Run]]) -> Run:
        try:
            # A submit that timed out stays queued, so queue no more until the log answers again.
            if self._log_is_down:
                await self._check_log()
                self._log_is_down = False
            return await submit()
        except Unreachable:
            self._log_is_down = True
            raise

    async def _watch(self, run: Run) -> None:
        try:
            with suppress(TimeoutError, ParlError):
                async with asyncio.timeout(self._count_for_s):
                    await run.result()
        finally:
            del self._watching[run.tenant, run.request_id]
            self._capacity.release(run.tenant)

    async def close(self) -> None:
        await cancel(*self._watching.values())
