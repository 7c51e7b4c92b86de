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
        self.on_loss: Callable[[TopicPartition, int, int], object] = lambda place, wanted, found: (
            None
        )
        """Called with an offset that the broker lacks, and the nearest offset that it has."""
        self._client = client
        self._offsets: _Offsets = {}  # The next to fetch.
        self._found: dict[TopicPartition, list[Fetched]] = {}
        self._heard: dict[str, float] = {}
        self._short: set[TopicPartition] = set()
        self._resting: set[TopicPartition] = set()  # After an error.
        self._flights: dict[tuple[int, int], _Offsets] = {}  # By broker and connection.
        self._long_ended = False
        self._news = asyncio.Event()
        self._tasks = Tasks(self._crashed)
        self._error: BaseException | None = None

    def read(self, place: TopicPartition, offset: int) -> None:
        """Reads the partition from this offset, or from its start if there is no such offset."""
        self.drop(place)
        self._offsets[place] = offset
        self._short.add(place)
        self._news.set()

    def drop(self, place: TopicPartition) -> None:
        self._offsets.pop(place, None)
        self._found.pop(place, None)
        self._short.discard(place)

    def position(self, place: TopicPartition) -> int:
        """The offset of the next record that `take` will give."""
        return self._found[place][0].offset if place in self._found else self._offsets[place]

    async def take(self, most: int) -> dict[TopicPartition, list[Fetched]]:
        """Waits for records, and gives up to `most`. Cancelling the wait loses none."""
        while not self._found:
            if self._error is not None:
                raise self._error
            self._news.clear()
            self._ask()
            await self._news.wait()
        taken = {}
        while self._found and most:
            place = next(iter(self._found))
            records = self._found.pop(place)
            if len(records) > most:
                records, self._found[place] = records[:most], records[most:]
            taken[place] = records
            most -= len(records)
        return taken

    async def close(self) -> None:
        await self._tasks.cancel()

    def _crashed(self, error: BaseException) -> None:
        self._error = error
        self._news.set()

    def _leader(self, place: TopicPartition) -> int:
        """The id of the partition's leader, or -1 if it has no leader."""
        leader: int | None = self._client.cluster.leader_for_partition(place)
        return -1 if leader is None else leader

    def _ask(self) -> None:
        since = time.monotonic() - _BUSY_S
        quiet = [place for place in self._short if self._heard.get(place.topic, since) <= since]
        if self._long_ended:
            self._long_ended = False
            self._ask_long(self._offsets.keys() - self._resting, since)
        elif quiet:
            self._ask_long(quiet, since)
        for broker, places in self._by_leader(self._short).items():
            if broker < 0:
                self._rest(places, LeaderNotAvailableError())
            elif (broker, _SHORT) not in self._flights:
                self._send(broker, _SHORT, places)

    def _ask_long(self, these: Iterable[TopicPartition], since: float) -> None:
        """Puts each partition in a long poll, in the short poll's set, or in both."""
        for broker, places in self._by_leader(these).items():
            short = self._flights.get((broker, _SHORT))
            longs = [self._flights.get((broker, number)) for number in _LONG]
            wanted, uncovered = [], []
            for place in places:
                busy = self._heard.get(place.topic, since) > since
                (self._short.add if busy else self._short.discard)(place)
                if busy and (short is None or place in short):
                    continue
                wanted.append(place)
                if not any(long and long.get(place) == self._offsets[place] for long in longs):
                    uncovered.append(place)
            if broker < 0 or None not in longs:
                self._short.update(uncovered)
            elif uncovered:
                # The last free connection covers every partition, so that the other long polls need
                # not be sent again.
                wanted = wanted if longs.count(None) == 1 else uncovered
                self._send(broker, _LONG[longs.index(None)], wanted)

    def _by_leader(self, places: Iterable[TopicPartition]) -> dict[int, list[TopicPartition]]:
        led = defaultdict(list)
        for place in places:
            led[self._leader(place)].append(place)
        return led

    def _send(self, broker: int, connection: int, places: list[TopicPartition]) -> None:
        random.shuffle(places)  # Earlier partitions get the response's bytes first.
        self._flights[broker, connection] = {place: self._offsets[place] for place in places}
        self._tasks.spawn(self._fetch(broker, connection))

    async def _fetch(self, broker: int, connection: int) -> None:
        asked = self._flights[broker, connection]
        wait_ms = _SHORT_MS if connection == _SHORT else _LONG_MS
        topics = defaultdict(list)
        for (topic, partition), offset in asked.items():
            topics[topic].append((partition, offset, _PARTITION_BYTES))
        request = FetchRequest(wait_ms, 1, _FETCH_BYTES, 0, list(topics.items()))
        failed: dict[type[KafkaError], list[TopicPartition]] = defaultdict(list)
        try:
            answer = await self._client.send(broker, request, group=f"fetch {connection}")
        except KafkaError as error:
            self._rest([place for place in asked if place in self._offsets], error)
        else:
            for topic, partitions in answer.topics:
                for partition, code, end, *_, data in partitions:
                    place = TopicPartition(topic, partition)
                    if self._offsets.get(place) != asked[place]:
                        continue
                    try:
                        if code:
                            raise for_code(code)()
                        self.ends[place] = end
                        if data:
                            self._unpack(place, data)
                    except KafkaError as error:
                        failed[type(error)].append(place)
        for kind, places in failed.items():
            self._rest(places, kind())
        del self._flights[broker, connection]
        self._long_ended |= connection != _SHORT
        self._news.set()

    def _unpack(self, place: TopicPartition, data: bytes) -> None:
        (topic, partition), batches = place, MemoryRecords(data)
        self._heard[topic] = time.monotonic()
        while batches.has_next():
            batch, start = batches.next_batch(), self._offsets[place]
            if not batch.validate_crc():
                raise CorruptRecordException()
            if not batch.is_control_batch and (
                records := [
                    Fetched(topic, partition, r.offset, r.timestamp, r.key, r.value)
                    for r in batch
                    if r.offset >= start
                ]
            ):
                self._found.setdefault(place, []).extend(records)
            self._offsets[place] = batch.next_offset  # Skips offsets that compaction has removed.

    def _rest(self, places: list[TopicPartition], error: KafkaError) -> None:
        """Pauses failed partitions, as one partition's error makes a fetch return at once."""
        if places := [place for place in places if place not in self._resting]:
            self._resting.update(places)
            self._tasks.spawn(self._recover(places, error))
        self._short -= self._resting

    async def _recover(self, places: list[TopicPartition], error: KafkaError) -> None:
        if isinstance(error, OffsetOutOfRangeError):
            await asyncio.gather(*map(self._rewind, places))
        else:
            if not error.retriable:
                log.warning("can't read %s, and will try again: %r", places[0].topic, error)
            await asyncio.sleep(_RETRY_S if error.retriable else _LONG_RETRY_S)
            await self._client.force_metadata_update()
        self._resting.difference_update(places)
        self._short.update(place for place in places if place in self._offsets)
        self._news.set()

    async def _rewind(self, place: TopicPartition) -> None:
        lost = self._offsets.get(place)
        try:
            first, end = [await self._offset_at(place, when) for when in (_EARLIEST, _LATEST)]
        except KafkaError:
            await asyncio.sleep(_RETRY_S)  # The next fetch runs into the same error.
            return
        if lost is not None and self._offsets.get(place) == lost and not first <= lost <= end:
            self._offsets[place] = first
            self.on_loss(place, lost, first if lost < first else end)

    async def _offset_at(self, place: TopicPartition, when: int) -> int:
        request = OffsetRequest(-1, 0, [(place.topic, [(place.partition, when)])])
        answer = await self._client.send(self._leader(place), request)
        [(_, [(_, code, _, offset, *_)])] = answer.topics
        if code:
            raise for_code(code)()
        return int(offset)
