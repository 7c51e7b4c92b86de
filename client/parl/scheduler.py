"""Starts the runs of an app's scheduled agents. Every process that serves the app does so.

The processes agree on each tick by compare-and-swap in the store. Its run has the tick in its
request_id, so all of them can submit it, and it does not depend on the one that won.
"""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime

from parl.client import Client
from parl_executor.tool import AppAgent, AppTools
from parl_infra.schedules import Schedule, ScheduleState, state_key
from parl_infra.tasks import now_ms
from parl_schemas.agents import AgentVersion
from parl_schemas.codec import encode
from parl_schemas.errors import Conflict, ParlError, UnknownRun
from parl_schemas.limits import FOREVER_MS

log = logging.getLogger("parl")

_RETRY_S = 2
_LONGEST_SLEEP_S = 30  # The machine may be suspended, or its clock set.


def scheduled(app: AppTools) -> dict[str, AgentVersion]:
    agents = (tool for tool in app.tools() if isinstance(tool, AppAgent))
    return {agent.spec.name: agent.version for agent in agents if agent.version.schedule}


async def keep_schedules(client: Client, agents: dict[str, AgentVersion]) -> None:
    async with asyncio.TaskGroup() as group:
        for name, version in agents.items():
            group.create_task(Scheduler(client, name, version).run())


class Scheduler:
    def __init__(self, client: Client, agent: str, version: AgentVersion) -> None:
        assert version.schedule is not None
        self._client, self._agent = client, agent
        self._schedule = Schedule(version.schedule, version.timezone)
        self._text = f"{version.schedule} {version.timezone or 'UTC'}"
        self._key = state_key(agent)
        self._started_at: int | None = None

    async def run(self) -> None:
        while True:
            try:
                await self.catch_up(now := now_ms())
                delay_s = (self._schedule.next_tick(now) - now_ms()) / 1000
            except ParlError as error:
                log.warning("the schedule of %s is held up: %s", self._agent, error)
                delay_s = _RETRY_S
            await asyncio.sleep(min(delay_s, _LONGEST_SLEEP_S))

    async def catch_up(self, now: int) -> None:
        """Starts the latest tick that has come, unless it has been dealt with."""
        self._started_at = self._started_at or now
        value = await self._swap(None, ScheduleState(schedule=self._text, tick=now))
        while True:
            state = ScheduleState.model_validate_json(value)
            if not state.submitted:
                await self._submit(state)
                new = state.model_copy(update={"submitted": True})
            elif (tick := self._due(state, now)) is None:
                if state.schedule != self._text:  # From now on, it can miss a tick.
                    tick = max(state.tick, self._started_at)
                    await self._swap(
                        value, ScheduleState(schedule=self._text, tick=tick, run=state.run)
                    )
                return
            elif await self._is_going(state.run):
                log.info("%s skips a tick, as its run %s is still going", self._agent, state.run)
                new = ScheduleState(schedule=self._text, tick=tick, run=state.run)
            else:
                name = (
                    f"{self._agent}@{datetime.fromtimestamp(tick // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
                )
                new = ScheduleState(schedule=self._text, tick=tick, run=name, submitted=False)
            value = await self._swap(value, new)

    def _due(self, state: ScheduleState, now: int) -> int | None:
        """A schedule that has just been changed has missed nothing."""
        since = (
            state.tick if state.schedule == self._text else max(state.tick, self._started_at or 0)
        )
        return self._schedule.latest_tick(since, now)

    async def _swap(self, old: bytes | None, new: ScheduleState) -> bytes:
        store, data = self._client.transport.registry.store, encode(new)
        while (value := (await store.swap(self._key, old, data, FOREVER_MS)).value) is None:
            old = None  # The store has lost the key.
        return value

    async def _submit(self, state: ScheduleState) -> None:
        with suppress(Conflict):  # Somebody has run this tick by hand, with an intent.
            run = await self._client.submit(agent=self._agent, intent={}, request_id=state.run)
            self._client.transport.replies.release(run._replies)  # So Ctrl-C does not cancel it.

    async def _is_going(self, request_id: str | None) -> bool:
        try:
            run = None if request_id is None else await self._client.get(request_id)
            return run is not None and (await run.status()).ended_at is None
        except UnknownRun:
            return False
