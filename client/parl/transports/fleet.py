"""The transport to a fleet: requests go to Kafka, and replies come back through Redis."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from secrets import token_hex
from typing import TYPE_CHECKING

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from parl.transports.backpressure import Backpressure
from parl.transports.replies import ReplyRouter, RunReplies
from parl_executor_wasm.deploying.fleet import FleetRegistry
from parl_infra.fleet import FleetConnection
from parl_infra.fleet_threads import FleetThreads
from parl_infra.kafka.cluster import partition_of
from parl_infra.latency import Count
from parl_infra.ports import Quotas
from parl_infra.redis.quotas import RedisQuotas
from parl_infra.redis.reply_channels import listen
from parl_infra.redis.store import REDIS_FAILURES
from parl_infra.redis.views import Views
from parl_infra.tasks import cancel, now_ms, wait_for_event
from parl_orchestrator.fleet.blob_erasure import erase_blobs
from parl_orchestrator.fleet.log_records import resolve
from parl_schemas.base import DEFAULT_TENANT, Record
from parl_schemas.catalog import Catalog, CatalogRecord
from parl_schemas.codec import Unreadable, read_reply, read_run_record
from parl_schemas.errors import UnknownRun, Unreachable
from parl_schemas.fleet import Loss
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Logged, RunRecord, Send, Submit, Watch
from parl_schemas.settings import Settings
from parl_schemas.summaries import Position, Selection, Summary
from parl_schemas.tenants import policy_of

if TYPE_CHECKING:
    from parl_core.machine import Run as RunState

log = logging.getLogger("parl")

_POLL_EVERY_S = 1.0
_LOOK_BACK_MS = 60_000  # Covers outcomes not yet recorded when Redis went, and clock skew.
_PAGE = 1000
# Yield after this many replies, so that callers can use and free them. Hundreds of outcomes read at
# once would reach the garbage collector's oldest generation, and set off full collections.
_REPLIES_PER_YIELD = 4


class FleetTransport:
    def __init__(self, fleet: FleetConnection) -> None:
        self.replies = ReplyRouter()
        self.catalogs = fleet.catalog.known
        self.registry = FleetRegistry(fleet)
        self.backpressure = Backpressure(self._catch_up, fleet.settings.max_waiting_submits)
        self.threads = FleetThreads(fleet)
        self._fleet = fleet
        self.settings = fleet.settings
        self._limits = fleet.settings.chosen_limits or None
        self._reply_channel = token_hex(8)
        self._subscribe_tried = asyncio.Event()  # The first subscribe has succeeded or failed.
        self._kafka_fallback: asyncio.Task[None] | None = None
        self._warned = False

    @classmethod
    @asynccontextmanager
    async def running(cls, settings: Settings) -> AsyncIterator["FleetTransport"]:
        async with FleetConnection.open(settings, service=False) as fleet:
            transport = cls(fleet)
            fleet.crash.add_listener(transport.replies.close)
            fleet.catalog.listeners.append(transport._on_catalog_record)
            fleet.tasks.spawn(transport._listen())
            fleet.tasks.spawn(transport._poll_store())
            await wait_for_event(transport._subscribe_tried, 1)
            try:
                yield transport
            finally:
                transport.replies.close()

    @property
    def _views(self) -> Views:
        return Views(self._fleet.store, self.settings.retention_ms)

    @cached_property
    def _quotas(self) -> Quotas:
        return RedisQuotas(self._fleet.store, self._views)

    async def known_catalog(self) -> Catalog:
        return self.catalog()

    def catalog(self) -> Catalog:
        return self.catalogs.current

    async def admit(self, submit: Submit) -> None:
        if (policy := policy_of(self.catalogs.tenants, submit.tenant)).has_quota:
            await self._quotas.admit(submit.tenant, submit.request_id, policy)

    async def submit(self, submit: Submit, run: RunReplies, named: bool) -> None:
        submit.reply_to, submit.receipt = self._reply_channel, named
        submit.limits = self._limits
        if self.catalogs.fleet is not None:
            if named:  # The orchestrator may not know the newest tools and agents yet.
                submit.pin = self.catalogs.latest
            else:
                submit.catalog = self.catalogs.latest
        self.append(submit)
        await self.flush()
        if named:
            # If no orchestrator answers just now, a conflict shows in `result` instead.
            with suppress(TimeoutError):
                async with asyncio.timeout(self.settings.connect_timeout_ms / 1000):
                    await run.until(lambda: run.fingerprint)

    async def _catch_up(self) -> None:
        """Asks about a run that does not exist. The reply shows that the log is read this far."""
        if self._kafka_fallback is not None:  # With Redis down, no reply would come.
            await self.flush()
            return
        run = self.replies.open(DEFAULT_TENANT, token_hex(8))
        self.append(run.watch_request(self._reply_channel, "status"))
        with suppress(UnknownRun, TimeoutError):
            async with asyncio.timeout(self.settings.connect_timeout_ms / 1000):
                await run.until(lambda: False)

    async def attach(self, run: RunReplies) -> None:
        await self.status(run)

    def append(self, record: RunRecord) -> None:
        self.replies.check()
        self._fleet.append(record)
        if type(record) not in (Submit, Watch) and (run := self.replies.runs.get(record.key)):
            run.changes += 1

    async def flush(self) -> None:
        # Long enough to ride out a broker's restart.
        seconds = 3 * self.settings.connect_timeout_ms / 1000
        try:
            async with asyncio.timeout(seconds):
                await self._fleet.flush()
        except TimeoutError:
            raise Unreachable(
                f"Kafka at {self.settings.kafka} (or the blob store, for a large request) has "
                f"not taken the request in {seconds:g} s; it may yet, while this client is open"
            ) from None

    async def status(self, run: RunReplies) -> Outcome:
        await self._look_up([run])
        if run.outcome is None and run.changes > run.changes_outlasted:
            await self._outlast_earlier_replies(run)
        run.view = None
        await self._ask(run, run.watch_request(self._reply_channel, "status"), lambda: run.view)
        view = run.outcome or run.view
        return view or await self.status(run)  # Another caller may have cleared the view.

    async def _outlast_earlier_replies(self, run: RunReplies) -> None:
        """Callers share a run's replies, so one from before a change could pass for one after it.

        The run's name under no real tenant has its partition. The reply about that comes last.
        """
        changes, nobodys = run.changes, self.replies.open(token_hex(8), run.request_id)
        question = nobodys.watch_request(self._reply_channel, "status")
        with suppress(UnknownRun):
            await self._ask(nobodys, question, lambda: False)
        run.changes_outlasted = changes

    async def send(self, record: RunRecord, run: RunReplies) -> bool:
        if isinstance(record, Send):
            record.reply_to, id = self._reply_channel, record.message_id
            await self._ask(run, record, lambda: run.receipts.get(id, True))
        else:
            self.append(record)
            await self.flush()
        return False

    async def _ask(
        self, run: RunReplies, record: Watch | Send, answer: Callable[[], object]
    ) -> None:
        """Logs the record each second, until it has its answer or the run has ended."""
        seconds = self.settings.takeover_s
        for _ in range(int(seconds) + 1):
            if run.outcome is None:
                self.append(record)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    return await run.until(answer)
        raise Unreachable("no orchestrator answered; start one with `parl serve orchestrator`")

    def follow(self, run: RunReplies) -> None:
        run.missed_events = False
        self.append(run.watch_request(self._reply_channel, "events"))

    async def recent(self, runs: Selection, after: Position | None, count: int) -> list[Position]:
        return await self._fleet.store.fail_fast(self._views.recent(runs, after, count))

    async def summaries(self, tenant: str, ids: list[str]) -> list[Summary | None]:
        return await self._fleet.store.fail_fast(self._views.summaries(tenant, ids))

    async def latencies(self, tenant: str, width_ms: int, since: int, until: int) -> list[Count]:
        reading = self._views.latencies(tenant, width_ms, since, until)
        return await self._fleet.store.fail_fast(reading)

    async def similar(self, tenant: str, text: str, limit: int) -> list[str]:
        from parl_infra.similar.on_redis import search_fleet

        return await search_fleet(self._fleet, tenant, text, limit)

    async def history(self, run: RunReplies) -> list[Logged]:
        view, routing = await self.status(run), self.catalogs.routing
        assert routing is not None
        counts = [*routing.earlier, routing.partitions]
        found: list[Logged] = []
        # A run that was live when the fleet grew has its first records in an earlier partition.
        for partition in dict.fromkeys(partition_of(run.request_id.encode(), n) for n in counts):
            later = await self._logged(view, partition)
            shift = found[-1].offset + 1 if found else 0
            found += [logged._replace(offset=logged.offset + shift) for logged in later]
        return found

    async def state(self, run: RunReplies) -> "RunState | None":
        from parl_core.replay import Replay
        from parl_orchestrator.fleet import changelog

        state = Replay(self.catalogs).feed(await self.history(run)).run
        if state is not None and state.catalog:  # A later, repeated submit is never admitted.
            return state
        # A run that has waited for longer than the log is kept is still in the changelog.
        count = self._fleet.cluster.partitions(self._fleet.topics.runs)
        stored = await changelog.read(self._fleet, partition_of(run.request_id.encode(), count))
        return changelog.load_run(run.key, stored.entries)[0] if run.key in stored.entries else None

    async def _logged(self, run: Outcome, partition: int) -> list[Logged]:
        fleet, found = self._fleet, []
        async for batch in fleet.cluster.read(fleet.topics.runs, partition, since=run.created_at):
            for fetched in batch:
                with suppress(Unreadable):
                    if (record := read_run_record(fetched.value)).key == run.key:
                        whole = await resolve(fleet, record)
                        found.append(Logged(fetched.offset, fetched.timestamp, whole))
            if run.ended_at is not None and batch and batch[-1].timestamp > run.ended_at:
                break
        return found

    async def amend(self, outcome: Outcome) -> None:
        self._fleet.send(self._fleet.topics.outcomes, outcome)
        await self.flush()

    async def expired_outcome(self, tenant: str, request_id: str) -> Outcome | None:
        return None  # Redis has dropped it.

    async def erase_large_values(self, run: Record) -> None:
        await erase_blobs(self._fleet, run)

    async def wipe(self, erased: list[Outcome]) -> None:
        from parl_infra.similar.on_redis import RedisVectorSets

        await RedisVectorSets(self._fleet.store).forget(erased)

    async def _listen(self) -> None:
        while True:
            try:
                async for replies in listen(self._fleet.store, self._reply_channel):
                    for count, data in enumerate(replies, 1):
                        self._deliver(data)
                        if not count % _REPLIES_PER_YIELD:
                            await asyncio.sleep(0)
                    if not replies:
                        self._on_listening()
            except REDIS_FAILURES:
                if self._kafka_fallback is None:
                    self._kafka_fallback = self._fleet.tasks.spawn(self._read_outcomes())
            self._subscribe_tried.set()
            await asyncio.sleep(0.2)

    def _on_catalog_record(self, record: CatalogRecord) -> None:
        """After Kafka loses records, asks about every open run: a lost submit gets no outcome."""
        if isinstance(record, Loss) and record.topic == self._fleet.topics.runs:
            for run in [run for run in self.replies.runs.values() if run.outcome is None]:
                run.loss = record.text
                self._fleet.append(run.watch_request(self._reply_channel, "status"))

    def _on_listening(self) -> None:
        self._subscribe_tried.set()
        for run in self.replies.runs.values():
            run.missed_events = True
        if self._kafka_fallback is not None:
            self._fleet.tasks.spawn(cancel(self._kafka_fallback))
            self._kafka_fallback = None

    def _deliver(self, data: bytes | None) -> None:
        try:
            reply = read_reply(data)
        except Unreadable as error:
            log.warning("a reply is unreadable: %s", error)
            return
        if not isinstance(reply, Blob):
            self.replies.deliver(reply)
        elif reply.key in self.replies.runs:
            self._fleet.tasks.spawn(self._deliver_large(reply))

    async def _deliver_large(self, blob: Blob) -> None:
        reply = await self._fleet.unpack(blob, read_reply)
        if reply is not None:
            self.replies.deliver(reply)
        elif isinstance(blob.instead, Outcome):
            self.replies.deliver(blob.instead)

    async def _look_up(self, runs: list[RunReplies]) -> None:
        names = [(run.tenant, run.request_id) for run in runs]
        found = await self._fleet.store.fail_fast(self._views.outcomes(names))
        for run, data in zip(runs, found, strict=True):
            if data is not None:
                reply = read_reply(data)
                if isinstance(reply, Blob):
                    await self._deliver_large(reply)
                else:
                    run.receive(reply)
                self.replies.release(run)

    async def _poll_store(self) -> None:
        """Polls the store for runs that have been awaited for a while, as a reply can be lost."""
        earlier: set[str] = set()
        warned_about = None
        while True:
            await asyncio.sleep(_POLL_EVERY_S)
            awaited = [run for run in self.replies.runs.values() if run.awaited]
            slow = [run for run in awaited if run.key in earlier]
            earlier = {run.key for run in awaited}
            if awaited and self._kafka_fallback not in (None, warned_about):  # Once per outage.
                warned_about = self._kafka_fallback
                log.warning("Redis is away: outcomes come from Kafka, and events only at the end")
            for run in awaited:
                if run.wants_events and run.missed_events:
                    self.follow(run)
            with suppress(Unreachable, KafkaError):
                if slow and not self._warned:
                    self._warned = True
                    await self._warn_if_no_orchestrator()
                for start in range(0, len(slow), _PAGE):
                    await self._look_up(slow[start : start + _PAGE])

    async def _warn_if_no_orchestrator(self) -> None:
        if await self._fleet.cluster.consumed_topics(self._fleet.topics.orchestrators) == set():
            log.warning("no orchestrator is running; runs wait for `parl serve orchestrator`")

    async def _read_outcomes(self) -> None:
        """While Redis is down, reads all outcomes from Kafka and delivers this client's."""
        cluster, topic = self._fleet.cluster, self._fleet.topics.outcomes
        since, numbers = now_ms() - _LOOK_BACK_MS, range(cluster.partitions(topic))
        while True:
            with suppress(KafkaError, Unreachable):
                async with cluster.reader(topic, numbers) as reader:
                    times = {TopicPartition(topic, number): since for number in numbers}
                    ends = await reader.end_offsets(list(times))
                    for tp, found in (await reader.offsets_for_times(times)).items():
                        reader.seek(tp, found.offset if found else ends[tp])
                    async for fetched in reader:
                        self._deliver(fetched.value)
            await asyncio.sleep(0.5)
