"""Starting runs for callers, as far as the gateway has room and the log takes them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from parl_gateway.engine import Run
from parl_gateway.load import Places
from parl_infra.tasks import cancel
from parl_schemas.errors import ParlError, Unreachable
from parl_schemas.settings import Settings


class Starter:
    def __init__(self, settings: Settings, reach: Callable[[], Awaitable[object]]) -> None:
        self._places = Places("unfinished runs", "gateway_max_runs", settings)
        # A run that is older only waits, for a person or in a sleep, which is no load.
        self._counts_for_s = settings.business_timeout_ms / 1000
        self._reach = reach
        self._log_is_down = False
        self._watching: set[asyncio.Task[None]] = set()

    async def start(self, tenant: str, submit: Callable[[], Awaitable[Run]]) -> Run:
        self._places.take(tenant)
        try:
            # A submit that times out stays queued. So after one, no more join it.
            if self._log_is_down:
                await self._reach()
                self._log_is_down = False
            run = await submit()
        except BaseException as error:
            self._log_is_down |= isinstance(error, Unreachable)
            self._places.give_back(tenant)
            raise
        task = asyncio.create_task(self._watch(run))
        self._watching.add(task)
        task.add_done_callback(self._watching.discard)
        return run

    async def _watch(self, run: Run) -> None:
        try:
            with suppress(TimeoutError, ParlError):
                async with asyncio.timeout(self._counts_for_s):
                    await run.result()
        finally:
            self._places.give_back(run.tenant)

    async def close(self) -> None:
        await cancel(*self._watching)
