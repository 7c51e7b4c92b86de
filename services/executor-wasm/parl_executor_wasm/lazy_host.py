"""An `AgentHost` that starts on first use, so a program with no agents never imports wasmtime."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from parl_infra.extras import needs_extra
from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks
from parl_schemas.abi import Fault
from parl_schemas.agents import AgentReply, AgentTurn, ReleaseInstance
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_executor_wasm.host import AgentHost


class LazyAgentHost:
    def __init__(self, settings: Settings, store: Store, crash: Crash) -> None:
        self.settings = settings
        self.store = store
        self._tasks = Tasks(crash)
        self._host: AgentHost | None = None
        self._started = asyncio.Event()

    async def started(self) -> "AgentHost":
        if self._host is None:
            with needs_extra("running a WASM agent or a plan in Python", "wasm"):
                from parl_executor_wasm.host import AgentHost

            self._host = AgentHost(self.settings, self.store)
            self._tasks.spawn(self._run(self._host))
        await self._started.wait()
        return self._host

    async def _run(self, host: "AgentHost") -> None:
        try:
            async with host.running():
                self._started.set()
                await asyncio.Future()
        finally:
            self._started.set()

    async def take(self, turn: AgentTurn) -> AgentReply | None:
        try:
            host = await self.started()
        except ConfigError as error:
            return turn.reply(fault=Fault.MODULE, error=str(error))
        return await host.take(turn)

    async def release(self, record: ReleaseInstance) -> None:
        with suppress(ConfigError):
            await (await self.started()).release(record)

    async def prepare(self, module: str) -> None:
        await (await self.started()).prepare(module)

    async def close(self) -> None:
        await self._tasks.cancel()
