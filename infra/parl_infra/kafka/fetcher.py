"""Reads partitions, at a cost that depends only on the busy ones.

A fetch names every partition that it covers, and the broker checks each. With a topic for each
tool, a single fetch would make every call pay for the whole catalog. So several fetches are in
flight to each broker, each on its own connection:

- One short poll covers the topics that had a record lately, and whatever no long poll covers.
- Long polls cover the rest, and are all that an idle process has. A fetch can't be changed once it
  is sent, so partitions that fall quiet meanwhile get a new long poll.

Every fetch returns at its first record. If a partition is in two, the later response is dropped.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from aiokafka.errors import (
    CorruptRecordException,
    KafkaError,
    LeaderNotAvailableError,
    OffsetOutOfRangeError,
    for_code,
)
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record import MemoryRecords
from aiokafka.structs import TopicPartition

from parl_infra.tasks import Tasks

log = logging.getLogger("parl")

_SHORT_MS, _LONG_MS = 100, 25_000  # The client gives up on a request after 40 s.
_SHORT, _LONG = 0, range(1, 5)  # The numbers of the connections to one broker.
_BUSY_S = 3  # A topic counts as busy for this long after its last record.
_RETRY_S, _LONG_RETRY_S = 0.1, 1
# The first limit bounds how long one partition's backlog delays the others. A larger batch still
# comes whole, when its partition is the first in a fetch to have data.
_PARTITION_BYTES, _FETCH_BYTES = 256 << 10, 8 << 20
_EARLIEST, _LATEST = -2, -1


class Fetched(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


_Offsets = dict[TopicPartition, int]


class Fetcher:
    """Survives a broker's failure. Fetches more only when all buffered records are taken."""

    def __init__(self, client: Any) -> None:
        self.ends: _Offsets = {}  # End offsets, as of the last response for each partition.
        self.on_loss: Callable[[TopicPartition, int, int], object] = lambda tp, wanted, found: None
        """Called with an offset that the broker lacks, and the nearest offset that it has."""
        self._client = client
        self._offsets: _Offsets = {}  # The next to fetch.
        self._buffered: dict[TopicPartition, list[Fetched]] = {}
        self._last_record_at: dict[str, float] = {}
        self._short_polled: set[TopicPartition] = set()
        self._backing_off: set[TopicPartition] = set()  # After an error.
        self._in_flight: dict[tuple[int, int], _Offsets] = {}  # By broker and connection.
        self._long_ended = False
        self._changed = asyncio.Event()
        self._tasks = Tasks(self._crashed)
        self._error: BaseException | None = None

    def read(self, tp: TopicPartition, offset: int) -> None:
        """Reads the partition from this offset, or from its start if there is no such offset."""
        self.drop(tp)
        self._offsets[tp] = offset
        self._short_polled.add(tp)
        self._changed.set()

    def drop(self, tp: TopicPartition) -> None:
        self._offsets.pop(tp, None)
        self._buffered.pop(tp, None)
        self._short_polled.discard(tp)

    def position(self, tp: TopicPartition) -> int:
        """The offset of the next record that `take` will give."""
        return self._buffered[tp][0].offset if tp in self._buffered else self._offsets[tp]

    async def take(self, most: int) -> dict[TopicPartition, list[Fetched]]:
        """Waits for records, and gives up to `most`. Cancelling the wait loses none."""
        while not self._buffered:
            if self._error is not None:
                raise self._error
            self._changed.clear()
            self._start_fetches()
            await self._changed.wait()
        taken = {}
        while self._buffered and most:
            tp = next(iter(self._buffered))
            records = self._buffered.pop(tp)
            if len(records) > most:
                records, self._buffered[tp] = records[:most], records[most:]
            taken[tp] = records
            most -= len(records)
        return taken

    async def close(self) -> None:
        await self._tasks.cancel()

    def _crashed(self, error: BaseException) -> None:
        self._error = error
        self._changed.set()

    def _leader(self, tp: TopicPartition) -> int:
        """The id of the partition's leader, or -1 if it has no leader."""
        leader: int | None = self._client.cluster.leader_for_partition(tp)
        return -1 if leader is None else leader

    def _start_fetches(self) -> None:
        since = time.monotonic() - _BUSY_S
        quiet = [
            tp for tp in self._short_polled if self._last_record_at.get(tp.topic, since) <= since
        ]
        if self._long_ended:
            self._long_ended = False
            self._start_long_polls(self._offsets.keys() - self._backing_off, since)
        elif quiet:
            self._start_long_polls(quiet, since)
        for broker, tps in self._by_leader(self._short_polled).items():
            if broker < 0:
                self._back_off(tps, LeaderNotAvailableError())
            elif (broker, _SHORT) not in self._in_flight:
                self._send(broker, _SHORT, tps)

    def _start_long_polls(self, these: Iterable[TopicPartition], since: float) -> None:
        """Puts each partition in a long poll, in the short poll's set, or in both."""
        for broker, tps in self._by_leader(these).items():
            short = self._in_flight.get((broker, _SHORT))
            longs = [self._in_flight.get((broker, number)) for number in _LONG]
            wanted, uncovered = [], []
            for tp in tps:
                busy = self._last_record_at.get(tp.topic, since) > since
                (self._short_polled.add if busy else self._short_polled.discard)(tp)
                if busy and (short is None or tp in short):
                    continue
                wanted.append(tp)
                if not any(long and long.get(tp) == self._offsets[tp] for long in longs):
                    uncovered.append(tp)
            if broker < 0 or None not in longs:
                self._short_polled.update(uncovered)
            elif uncovered:
                # The last free connection covers every partition, so that the other long polls need
                # not be sent again.
                wanted = wanted if longs.count(None) == 1 else uncovered
                self._send(broker, _LONG[longs.index(None)], wanted)

    def _by_leader(self, tps: Iterable[TopicPartition]) -> dict[int, list[TopicPartition]]:
        led = defaultdict(list)
        for tp in tps:
            led[self._leader(tp)].append(tp)
        return led

    def _send(self, broker: int, connection: int, tps: list[TopicPartition]) -> None:
        random.shuffle(tps)  # Earlier partitions get the response's bytes first.
        self._in_flight[broker, connection] = {tp: self._offsets[tp] for tp in tps}
        self._tasks.spawn(self._fetch(broker, connection))

    async def _fetch(self, broker: int, connection: int) -> None:
        asked = self._in_flight[broker, connection]
        wait_ms = _SHORT_MS if connection == _SHORT else _LONG_MS
        topics = defaultdict(list)
        for (topic, partition), offset in asked.items():
            topics[topic].append((partition, offset, _PARTITION_BYTES))
        request = FetchRequest(wait_ms, 1, _FETCH_BYTES, 0, list(topics.items()))
        failed: dict[type[KafkaError], list[TopicPartition]] = defaultdict(list)
        try:
            response = await self._client.send(broker, request, group=f"fetch {connection}")
        except KafkaError as error:
            self._back_off([tp for tp in asked if tp in self._offsets], error)
        else:
            for topic, partitions in response.topics:
                for partition, code, end, *_, data in partitions:
                    tp = TopicPartition(topic, partition)
                    if self._offsets.get(tp) != asked[tp]:
                        continue
                    try:
                        if code:
                            raise for_code(code)()
                        self.ends[tp] = end
                        if data:
                            self._unpack(tp, data)
                    except KafkaError as error:
                        failed[type(error)].append(tp)
        for kind, tps in failed.items():
            self._back_off(tps, kind())
        del self._in_flight[broker, connection]
        self._long_ended |= connection != _SHORT
        self._changed.set()

    def _unpack(self, tp: TopicPartition, data: bytes) -> None:
        (topic, partition), batches = tp, MemoryRecords(data)
        self._last_record_at[topic] = time.monotonic()
        while batches.has_next():
            batch, start = batches.next_batch(), self._offsets[tp]
            if not batch.validate_crc():
                raise CorruptRecordException()
            if not batch.is_control_batch and (
                records := [
                    Fetched(topic, partition, r.offset, r.timestamp, r.key, r.value)
                    for r in batch
                    if r.offset >= start
                ]
            ):
                self._buffered.setdefault(tp, []).extend(records)
            self._offsets[tp] = batch.next_offset  # Skips offsets that compaction has removed.

    def _back_off(self, tps: list[TopicPartition], error: KafkaError) -> None:
        """Pauses failed partitions, as one partition's error makes a fetch return at once."""
        if tps := [tp for tp in tps if tp not in self._backing_off]:
            self._backing_off.update(tps)
            self._tasks.spawn(self._recover(tps, error))
        self._short_polled -= self._backing_off

    async def _recover(self, tps: list[TopicPartition], error: KafkaError) -> None:
        if isinstance(error, OffsetOutOfRangeError):
            await asyncio.gather(*map(self._reset_offset, tps))
        else:
            if not error.retriable:
                log.warning("can't read %s, and will try again: %r", tps[0].topic, error)
            await asyncio.sleep(_RETRY_S if error.retriable else _LONG_RETRY_S)
            await self._client.force_metadata_update()
        self._backing_off.difference_update(tps)
        self._short_polled.update(tp for tp in tps if tp in self._offsets)
        self._changed.set()

    async def _reset_offset(self, tp: TopicPartition) -> None:
        lost = self._offsets.get(tp)
        try:
            first, end = [await self._offset_at(tp, when) for when in (_EARLIEST, _LATEST)]
        except KafkaError:
            await asyncio.sleep(_RETRY_S)  # The next fetch runs into the same error.
            return
        if lost is not None and self._offsets.get(tp) == lost and not first <= lost <= end:
            self._offsets[tp] = first
            self.on_loss(tp, lost, first if lost < first else end)

    async def _offset_at(self, tp: TopicPartition, when: int) -> int:
        request = OffsetRequest(-1, 0, [(tp.topic, [(tp.partition, when)])])
        response = await self._client.send(self._leader(tp), request)
        [(_, [(_, code, _, offset, *_)])] = response.topics
        if code:
            raise for_code(code)()
        return int(offset)
