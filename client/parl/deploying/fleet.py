"""A fleet's agents: their entries are on the catalog topic, and their modules in Redis."""

import asyncio
import time
from secrets import token_hex

from parl.deploying.local import LazyHost
from parl_infra.link import Link
from parl_infra.store import Store
from parl_schemas.agents import Prepare
from parl_schemas.catalog import AgentEntry
from parl_schemas.codec import encode
from parl_schemas.errors import ConfigError, Unreachable

_COMPILE_S = 180
_LOOK_EVERY_S = 0.05
_COUNT_EVERY_S = 2


class FleetRegistry:
    def __init__(self, link: Link) -> None:
        self.settings = link.settings
        self._link = link

    @property
    def store(self) -> Store:
        return self._link.store

    async def agents(self, *, fresh: bool = False) -> dict[str, AgentEntry]:
        if fresh:
            await self._link.catalog.catch_up()
        return self._link.catalog.known.agents

    def revision(self, agent: str) -> int:
        return self._link.catalog.known.revisions.get(agent, 0)

    async def publish(self, entry: AgentEntry) -> None:
        await self._link.catalog.publish(entry)

    async def prepare(self, module: str) -> None:
        if not await self._has_executors() or not await self._ask_executors(module):
            # Those that start later compile it before they take a turn. This shows that they can.
            host = LazyHost(self.settings, self.store, self._link.crash)
            try:
                await host.prepare(module)
            finally:
                await host.close()

    async def _has_executors(self) -> bool:
        return await self._link.cluster.consumed_topics(self._link.topics.agent_hosts) != set()

    async def _ask_executors(self, module: str) -> bool:
        """On every partition, so each of them hears. False if they have all gone meanwhile."""
        link, topic, ask = self._link, self._link.topics.turns, token_hex(8)
        waiting = [f"parl:prepared:{ask}:{part}" for part in range(link.cluster.partitions(topic))]
        for part, key in enumerate(waiting):
            link.outbox.send(topic, b"", encode(Prepare(module=module, reply_key=key)), part)
        async with link.cluster.reaching():
            await link.outbox.flush()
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
