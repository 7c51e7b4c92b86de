"""The agents' host on Kafka: consumes turns, and appends the replies to the runs' logs."""

import asyncio
import logging
import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from parl_executor_wasm.deploying import Deployer
from parl_executor_wasm.deploying.fleet import FleetRegistry
from parl_executor_wasm.host import AgentHost
from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched
from parl_infra.poison import PoisonDetector
from parl_infra.tasks import Tasks, first_of
from parl_infra.workers.worker import Job, Worker
from parl_schemas.agents import AgentTurn, Prepare, ReleaseInstance
from parl_schemas.codec import read_turn
from parl_schemas.errors import ParlError

log = logging.getLogger("parl")

_DESTROYED_SHARE = 0.3
_REPLY_TTL_MS = 3_600_000


async def deploy_declared(fleet: FleetConnection) -> None:
    """Deploys the project's builds that the fleet has never seen. A build that it has seen is
    skipped, so that an old executor that restarts does not undo a later deployment."""
    await Deployer(FleetRegistry(fleet)).deploy_builds(again=False)


async def serve(fleet: FleetConnection, ready: Callable[[], None], stop: asyncio.Event) -> None:
    host = AgentHost(fleet.settings, fleet.store)
    async with host.running():
        with _destroying_on_signal(host):
            # Compile before joining the group, or turns would wait here that others could run.
            await first_of(_warm(fleet, host), stop.wait())
            if stop.is_set():
                return
            topics, handler = fleet.topics, _RecordHandler(fleet, host)
            try:
                await Worker(fleet, topics.agent_hosts, [topics.turns], handler).run(ready, stop)
            finally:
                await handler.tasks.cancel()
                await handler.poison_detector.close()


async def _warm(fleet: FleetConnection, host: AgentHost) -> None:
    async def prepare(agent: str, version: str, module: str) -> None:
        try:
            await host.prepare(module)
        except ParlError as error:
            log.warning("runs of the agent %s, version %s, will fail: %s", agent, version, error)

    async with asyncio.TaskGroup() as group:
        for entry in fleet.catalog.known.agents.values():
            for version in entry.weights:
                group.create_task(prepare(entry.agent, version, entry.versions[version].module))


@contextmanager
def _destroying_on_signal(host: AgentHost) -> Iterator[None]:
    def destroy() -> None:
        count = host.destroy(_DESTROYED_SHARE, secrets.randbits(32))
        log.warning("SIGUSR1: destroyed %d of %d instances", count, count + host.instances)

    loop = asyncio.get_running_loop()
    with ExitStack() as stack:
        with suppress(RuntimeError, ValueError):  # Only the main thread has signals.
            loop.add_signal_handler(signal.SIGUSR1, destroy)
            stack.callback(loop.remove_signal_handler, signal.SIGUSR1)
        yield


class _RecordHandler:
    """Each record has a task, so that none waits for another run's step or compile."""

    def __init__(self, fleet: FleetConnection, host: AgentHost) -> None:
        self.tasks = Tasks(fleet.crash)
        self.poison_detector = PoisonDetector(fleet.store, fleet.crash)
        self._fleet = fleet
        self._host = host

    def begin(self, fetched: Fetched, job: Job) -> None:
        self.tasks.spawn(self._handle(fetched, job))

    async def drain(self, seconds: float) -> None:
        await self.tasks.wait(seconds)

    async def _handle(self, fetched: Fetched, job: Job) -> None:
        record = await self._fleet.read_record(fetched, read_turn) if job.is_assigned else None
        if isinstance(record, AgentTurn):
            name = f"turn:{record.turn}" if job.suspect else None
            if failure := await self.poison_detector.run(record, name, partial(self._take, record)):
                self._fleet.append(failure)
        elif isinstance(record, ReleaseInstance):
            await self._host.release(record)
        elif isinstance(record, Prepare):
            await self._prepare(record)
        job.finish()

    async def _take(self, turn: AgentTurn) -> None:
        if (reply := await self._host.take(turn)) is not None:
            self._fleet.append(reply)

    async def _prepare(self, prepare: Prepare) -> None:
        try:
            await self._host.prepare(prepare.module)
        except ParlError as error:
            reply = str(error).encode()
        else:
            reply = b"ok"
        await self._fleet.store.swap(prepare.reply_key, None, reply, _REPLY_TTL_MS)
