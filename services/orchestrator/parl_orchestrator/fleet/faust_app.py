"""Faust, for group membership, assignment and the agent. Every use of it is in this module,
private names included; its version is pinned, and a test fails when they move.

It is given no Table and commits no offset of its own: its recovery reports success when
interrupted, and it skips records after a rebalance. The changelog module does that work.
"""

import asyncio
import dataclasses
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import faust
from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError
from faust.transport.utils import DefaultSchedulingStrategy
from faust.types import TP

from parl_infra.kafka.cluster import FETCH_BYTES, Cluster, Fetched

log = logging.getLogger("parl")

# Faust fixes this at 1,500. A fetch that is already waiting does not see a seek, nor a partition
# that was left out because its last batch was still unread.
_FETCH_MAX_WAIT_MS = 50
_PASSING = (KafkaError, IllegalStateError, AssertionError, TimeoutError)  # During a rebalance.


class _WholeBatches(DefaultSchedulingStrategy):  # type: ignore[misc]
    """One Faust event for a partition's whole fetch, since each event costs about 0.2 ms."""

    def iterate(self, records: dict[Any, list[Any]]) -> Iterator[tuple[Any, Any]]:
        for place, batch in records.items():
            if batch:
                yield place, dataclasses.replace(batch[-1], key=None, value=batch)


class _AsFetched(faust.Schema):  # type: ignore[misc]
    def loads_key(self, app: Any, message: Any, **options: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class FaustSource:
    def __init__(
        self,
        cluster: Cluster,
        directory: str,
        assigned: Callable[[list[int]], Awaitable[None]],
        revoked: Callable[[], Awaitable[None]],
        feed: Callable[[int, list[Fetched]], Awaitable[None]],
    ) -> None:
        settings = cluster.settings
        self._topic = cluster.topics.runs
        self._committed: dict[int, int] = {}
        self._app = app = faust.App(
            cluster.topics.orchestrators,
            broker=[f"kafka://{broker}" for broker in cluster.brokers],
            datadir=directory,
            loop=asyncio.get_running_loop(),
            web_enabled=False,
            table_standby_replicas=0,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            stream_buffer_maxsize=64,
            topic_disable_leader=True,
            topic_allow_declare=False,
            consumer_max_fetch_size=FETCH_BYTES,
            broker_max_poll_records=5000,
            broker_session_timeout=settings.session_timeout_ms / 1000,
            broker_heartbeat_interval=cluster.heartbeat_ms / 1000,
            broker_rebalance_timeout=max(settings.session_timeout_ms / 1000, 5),
            ConsumerScheduler=_WholeBatches,
        )

        async def on_assigned(sender: Any, places: set[Any], **options: Any) -> None:
            self._consumer._fetcher._fetch_max_wait_ms = _FETCH_MAX_WAIT_MS
            self._committed = {}
            await assigned(sorted(place.partition for place in places))

        async def on_revoked(sender: Any, places: set[Any], **options: Any) -> None:
            await revoked()

        async def orchestrate(stream: Any) -> None:
            async for batch in stream:
                await feed(batch[0].partition, batch)

        app.on_partitions_assigned.connect(on_assigned, weak=False)
        app.on_partitions_revoked.connect(on_revoked, weak=False)
        app.agent(app.topic(self._topic, schema=_AsFetched(), acks=False))(orchestrate)

    @property
    def _consumer(self) -> Any:
        """The aiokafka consumer. It lives on Faust's own thread."""
        return self._app.consumer._thread._consumer

    async def run(self) -> None:
        """Returns only if Faust stops by itself."""
        await self._app.start()
        await self._app.wait_until_stopped()

    async def stop(self) -> None:
        await self._app.stop()

    async def seek(self, partition: int, offset: int) -> None:
        """If it fails, the guard finds whatever that leaves out."""
        try:
            await self._app.consumer.seek_wait({TP(self._topic, partition): offset})
        except _PASSING as error:
            log.debug("seek failed: %r", error)

    async def position(self, partition: int) -> int:
        try:
            return int(await self._app.consumer.position(TP(self._topic, partition)) or 0)
        except _PASSING:
            return 0

    async def commit(self, offsets: dict[int, int]) -> None:
        """Not through Faust's own commit, which crashes the app when it fails."""
        if offsets == self._committed:
            return
        places = {TopicPartition(self._topic, number): offsets[number] for number in offsets}
        try:
            async with asyncio.timeout(2):
                await self._app.consumer._thread.call_thread(self._consumer.commit, places)
        except _PASSING as error:
            log.debug("commit failed: %r", error)
        else:
            self._committed = offsets
