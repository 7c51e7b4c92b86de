"""An executor on Kafka: publishes its app's tools to the catalog, and consumes their topics."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from parl_executor.agent_instances import AgentInstances, current_instances
from parl_executor.calls.sole_delivery import SoleDelivery
from parl_executor.executor import Executor
from parl_executor.rollout import Rollout
from parl_executor.tool import Tool, entry_of
from parl_infra.fleet import FleetConnection
from parl_infra.fleet_threads import FleetThreads
from parl_infra.kafka.fetcher import Fetched
from parl_infra.ledger import Ledger
from parl_infra.tasks import Tasks
from parl_infra.workers.worker import Job, Worker
from parl_schemas.agents import AppTurn, ReleaseInstance
from parl_schemas.codec import ToolRecord, Unreadable, read_call
from parl_schemas.limits import MIB
from parl_schemas.messages import Blob, Call, Withdraw
from parl_schemas.records import RunRecord

log = logging.getLogger("parl")


async def serve(
    fleet: FleetConnection,
    app: str,
    tools: list[Tool],
    others: Iterable[Tool],
    ready: Callable[[], None],
    stop: asyncio.Event,
) -> None:
    await fleet.store.check()
    entry = entry_of(app, tools)
    has_writes = any(spec.profile.ledgered for spec in entry.tools)
    if has_writes and (risks := await fleet.store.durability_risks()):
        log.warning(
            "Redis may lose entries, which leaves the writes in flight UNKNOWN: %s",
            "; ".join(risks),
        )
    ledger = Ledger.open(fleet.store, fleet.settings)
    executor = Executor(
        tools, others, fleet.settings, fleet.store, ledger, fleet.crash, app, fleet.append
    )
    topics = sorted(set(map(fleet.topics.tool, entry.names)))
    handler = _RecordHandler(fleet, executor, tools, topics)
    ledger.is_sole_delivery = handler.sole_delivery.proves
    retries = {spec.name: spec.profile.retries for spec in entry.tools}
    ledger.has_retry_left = lambda call: call.attempt <= retries.get(call.tool, 0)
    handler.membership.owner = ledger.owner
    await fleet.cluster.create_topics(topics)
    await fleet.cluster.check_topics(topics)
    await fleet.blobs.check(fleet.blobs.bucket)
    await handler.rollout.announce()
    executor.start()
    try:
        await handler.run(ready, stop)
    finally:
        await handler.close()


class _LoadedBlobs:
    """The size of one topic's large calls that have been fetched from the blob store."""

    def __init__(self) -> None:
        self.size = 0
        self.lock = asyncio.Lock()
        self.shrunk = asyncio.Event()


class _RecordHandler:
    def __init__(
        self, fleet: FleetConnection, executor: Executor, tools: list[Tool], topics: list[str]
    ) -> None:
        self._fleet = fleet
        self._app = app = executor.entry.app
        self._executor = executor
        self._has_writes = any(spec.profile.ledgered for spec in executor.entry.tools)
        self._waiting = Tasks(fleet.crash)
        self._loaded: dict[str, _LoadedBlobs] = defaultdict(_LoadedBlobs)
        self.rollout = Rollout(fleet, executor.entry)
        self._instances = AgentInstances(
            tools,
            fleet.catalog.known,
            self._catalog_version,
            executor.poison_detector,
            fleet.crash,
            FleetThreads(fleet),
        )
        executor.calls_context.run(current_instances.set, self._instances)
        group = fleet.topics.executors(app)
        self._worker = Worker(fleet, group, topics, self, self.rollout.client_id)
        self._worker.on_assigned = self._rebalanced
        self.membership = self._worker.membership
        self.sole_delivery = SoleDelivery(fleet, self._worker.has_read_all)

    async def run(self, ready: Callable[[], None], stop: asyncio.Event) -> None:
        async def announce() -> None:
            await self.rollout.settled.wait()
            ready()

        self._waiting.spawn(self.rollout.follow())
        await self._worker.run(lambda: self._waiting.spawn(announce()), stop)

    def _catalog_version(self) -> str:
        """The first turns may come before the catalog lists this version as live."""
        latest, own = self._fleet.catalog.known.latest, self._executor.entry.name
        return latest if own in latest else f"{latest}+{own}".lstrip("+")

    def _rebalanced(self) -> None:
        self.rollout.rebalanced()
        if self._has_writes:
            self.sole_delivery.rebalanced()

    def begin(self, fetched: Fetched, job: Job) -> None:
        try:
            record = read_call(fetched.value)
        except Unreadable as error:
            self._fleet.outbox.dead_letter(fetched, str(error))
            job.finish()
            return
        if isinstance(record, Blob):
            job.on_revoked = job.finish
            self._waiting.spawn(self._load_blob(fetched, record.size, job))
        else:
            self._dispatch(record, fetched, job, job.finish)

    def _dispatch(
        self,
        record: ToolRecord | None,
        fetched: Fetched | None,
        job: Job,
        finish: Callable[[], None],
    ) -> None:
        """`fetched` is None if the record came from a blob."""
        if isinstance(record, AppTurn):
            # An agent that has moved here from another app brings its runs along.
            if record.app == self._app or record.agent in self._instances.agents:
                self._instances.submit(record, partial(self._answered, finish), job.suspect)
                return
        elif isinstance(record, ReleaseInstance):
            self._instances.release(record)
        elif record is None or record.app != self._app:
            pass  # While a tool moves, two apps read its topic.
        elif isinstance(record, Call):
            if self.rollout.is_mixed and self._may_not_fit(record):
                job.on_revoked = job.finish
                self._waiting.spawn(self._forward(record, job, finish))
            else:
                self._submit(record, fetched, job, finish)
            return
        elif isinstance(record, Withdraw):
            self.sole_delivery.withdrawn(record)
            self._executor.withdraw(record)
        else:
            self._executor.warm(record)
        finish()

    def _answered(self, finish: Callable[[], None], record: RunRecord | None) -> None:
        if record is not None:
            self._fleet.append(record)
        finish()

    def _submit(
        self, call: Call, fetched: Fetched | None, job: Job, finish: Callable[[], None]
    ) -> None:
        def done(result: "RunRecord | None") -> None:  # Unquoted, it is evaluated for each call.
            if write is not None:
                self.sole_delivery.ended(write)
            if result is not None:
                self._fleet.append(result)
            finish()

        write = self.sole_delivery.delivered(call, fetched) if call.ledgered else None
        pending = self._executor.submit(call, done, fetched and fetched.value, suspect=job.suspect)
        if pending is not None:
            job.on_revoked = pending.drop
        elif fetched is None:
            job.on_revoked = None

    def _may_not_fit(self, call: Call) -> bool:
        return self.rollout.has_newer_arguments(call) or not self._executor.accepts(call)

    async def _forward(self, call: Call, job: Job, finish: Callable[[], None]) -> None:
        if await self.rollout.forward(call) or not job.is_assigned:
            self.sole_delivery.ended(self.sole_delivery.delivered(call, None))
            finish()
        else:
            self._submit(call, None, job, finish)

    async def _load_blob(self, fetched: Fetched, size: int, job: Job) -> None:
        """A blob's reference is small, so the worker's own limit on memory does not cover it."""
        loaded = self._loaded[fetched.topic]

        def finish() -> None:
            loaded.size -= size
            loaded.shrunk.set()
            job.finish()

        async with loaded.lock:
            while loaded.size >= self._fleet.settings.queue_mb * MIB:
                loaded.shrunk.clear()
                await loaded.shrunk.wait()
            loaded.size += size
        record = await self._fleet.read_record(fetched, read_call) if job.is_assigned else None
        assert not isinstance(record, Blob)
        self._dispatch(record, None, job, finish)

    async def drain(self, seconds: float) -> None:
        await self._waiting.cancel()
        await self._instances.close()
        await self._executor.drain(seconds, reads=True)

    async def close(self) -> None:
        await self._waiting.cancel()
        await self._instances.close()
        await self.sole_delivery.tasks.cancel()
        await self._executor.close()
