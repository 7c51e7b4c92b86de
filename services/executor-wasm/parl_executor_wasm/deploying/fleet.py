"""`AgentRegistry` for a fleet: entries are on the catalog topic, and modules are in Redis."""

import asyncio
import time
from secrets import token_hex

from parl_executor_wasm.deploying.registry import AgentRegistry
from parl_executor_wasm.lazy_host import LazyAgentHost
from parl_infra.fleet import FleetConnection
from parl_infra.ports import Store
from parl_schemas.agents import Prepare
from parl_schemas.catalog import AgentEntry
from parl_schemas.codec import encode
from parl_schemas.errors import ConfigError, Unreachable

_COMPILE_S = 180
_LOOK_EVERY_S = 0.05
_COUNT_EVERY_S = 2


class FleetRegistry(AgentRegistry):
    def __init__(self, fleet: FleetConnection) -> None:
        self.settings = fleet.settings
        self._fleet = fleet

    @property
    def store(self) -> Store:
        return self._fleet.store

    async def agents(self, *, fresh: bool = False) -> dict[str, AgentEntry]:
        if fresh:
            await self._fleet.catalog.catch_up()
        return self._fleet.catalog.known.agents

    def revision(self, agent: str) -> int:
        return self._fleet.catalog.known.revisions.get(agent, 0)

    async def publish(self, entry: AgentEntry) -> None:
        await self._fleet.catalog.publish(entry)

    async def prepare(self, module: str) -> None:
        if not await self._has_executors() or not await self._ask_executors(module):
            # With no executor running, compile here to prove that the module will run later.
            host = LazyAgentHost(self.settings, self.store, self._fleet.crash)
            try:
                await host.prepare(module)
            finally:
                await host.close()

    async def _has_executors(self) -> bool:
        return await self._fleet.cluster.consumed_topics(self._fleet.topics.agent_hosts) != set()

    async def _ask_executors(self, module: str) -> bool:
        """Asks on every partition, to reach each executor. False if all of them left meanwhile."""
        fleet, topic, ask = self._fleet, self._fleet.topics.turns, token_hex(8)
        waiting = [f"parl:prepared:{ask}:{part}" for part in range(fleet.cluster.partitions(topic))]
        for part, key in enumerate(waiting):
            fleet.outbox.send(topic, b"", encode(Prepare(module=module, reply_key=key)), part)
        async with fleet.cluster.fail_fast():
            await fleet.outbox.flush()
        began = counted = time.monotonic()
        while waiting:
            if (reply := await self.store.get(waiting[-1])) == b"ok":
                waiting.pop()
            elif reply is not None:
                raise ConfigError(reply.decode(errors="replace"))
            elif (now := time.monotonic()) - began > _COMPILE_S:
                raise Unreachable(
                    f"an executor has not compiled the module in {_COMPILE_S} s, "
                    "so nothing was switched; see the logs of `parl serve executor-wasm`"
                )
            elif now - counted > _COUNT_EVERY_S:
                if not await self._has_executors():
                    return False
                counted = now
            else:
                await asyncio.sleep(_LOOK_EVERY_S)
        return True
