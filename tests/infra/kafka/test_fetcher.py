"""The fetcher and the producer, against aiokafka's own producer and consumer on a real broker."""

import asyncio
import random
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.structs import TopicPartition

from parl_infra.kafka import fetcher as fetcher_module
from parl_infra.kafka.cluster import Cluster
from parl_infra.kafka.producer import Producer, TopicsRefused
from parl_schemas.settings import Settings


@pytest.fixture
def cluster(fleet):
    return Cluster(Settings(**fleet.settings, partitions=2))


@pytest.fixture
def fetches(monkeypatch, cluster):
    """The topics that each of this test's fetches named."""
    seen, send = [], AIOKafkaClient.send

    def spy(client, broker, request, **options):
        topics = {topic for topic, _ in request.topics} if type(request) is FetchRequest else ()
        if any(topic.startswith(cluster.topics.prefix) for topic in topics):
            seen.append(topics)
        return send(client, broker, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", spy)
    return seen


@asynccontextmanager
async def opened(cluster, count=1):
    """A fetcher of so many new topics, a producer, and the partitions."""
    topics = [cluster.topics.tool(f"t{number}") for number in range(count)]
    await cluster.create_topics(topics)
    # A new partition has a leader a moment before that serves it, and fetches are sent again.
    await asyncio.gather(*(cluster.end_offsets(topic, [0, 1]) for topic in topics))
    places = [TopicPartition(topic, partition) for topic in topics for partition in range(2)]
    client = await cluster.connect(topics[:1])
    try:
        async with cluster.fetcher(topics) as fetcher:
            for place in places:
                fetcher.read(place, 0)
            yield fetcher, Producer(client), places
    finally:
        await client.close()


async def values(fetcher, count, most=1000):
    found = defaultdict(list)
    async with asyncio.timeout(20):  # Less than a long fetch, so waiting one out is a failure.
        while sum(map(len, found.values())) < count:
            taken = await fetcher.take(most)
            assert 0 < sum(map(len, taken.values())) <= most
            for place, records in taken.items():
                found[place] += [record.value for record in records]
    return found


async def test_a_busy_topic_is_fetched_without_the_quiet_ones(cluster, fetches, monkeypatch):
    monkeypatch.setattr(fetcher_module, "_BUSY_S", 600)
    async with opened(cluster, 5) as (fetcher, producer, places):
        fetches.clear()  # Of the readers that `opened` used.
        for number in range(20):
            await producer.write({places[0]: [(b"", b"%d" % number)]})
            assert await values(fetcher, 1) == {places[0]: [b"%d" % number]}
        assert sum(topics == {places[0].topic} for topics in fetches) >= 19
        assert sum(len(topics) > 1 for topics in fetches) == 2
        await producer.write({places[-1]: [(b"", b"rare")]})
        assert await values(fetcher, 1) == {places[-1]: [b"rare"]}


async def test_an_idle_feed_stops_asking(cluster, fetches, monkeypatch):
    monkeypatch.setattr(fetcher_module, "_BUSY_S", 0.2)
    async with opened(cluster, 2) as (fetcher, producer, places):
        fetches.clear()
        await producer.write({places[0]: [(b"", b"first")]})
        await values(fetcher, 1)
        waiting = asyncio.create_task(values(fetcher, 1))
        await asyncio.sleep(1.5)
        assert len(fetches) < 10  # Short ones throughout would be 15.
        await producer.write({places[0]: [(b"", b"second")]})
        assert await waiting == {places[0]: [b"second"]}


async def test_each_record_comes_once_and_in_order_as_topics_wake_and_rest(cluster, monkeypatch):
    monkeypatch.setattr(fetcher_module, "_BUSY_S", 0.02)
    draw, sent = random.Random(1), defaultdict(list)
    async with opened(cluster, 8) as (fetcher, producer, places):
        reading = asyncio.create_task(values(fetcher, 5 * 150, most=3))
        for number in range(150):
            place, pairs = draw.choice(places), [(b"", b"%d.%d" % (number, n)) for n in range(5)]
            sent[place] += [value for _, value in pairs]
            await producer.write({place: pairs})
            if draw.random() < 0.2:
                paused = draw.choice(places)
                position = fetcher.position(paused)
                fetcher.drop(paused)
                await asyncio.sleep(0.03)
                fetcher.read(paused, position)
        assert await reading == sent


async def test_the_fetcher_reads_what_other_producers_write(cluster, fleet):
    """Compressed, from the middle of a batch, and past a transaction's marker."""
    async with opened(cluster) as (fetcher, _, (place, _)):
        options = {"compression_type": "gzip", "transactional_id": cluster.topics.prefix}
        other = AIOKafkaProducer(bootstrap_servers=cluster.brokers, **options)
        async with other, other.transaction():
            for value in (b"a", b"b", b"c"):
                await other.send(place.topic, value * 100, partition=0)
        await fleet.produce(place.topic, "key", b"d", partition=0)
        fetcher.read(place, 1)
        assert await values(fetcher, 3) == {place: [b"b" * 100, b"c" * 100, b"d"]}


async def test_an_offset_that_retention_has_removed_becomes_the_earliest(cluster):
    async with opened(cluster) as (fetcher, producer, (place, _)):
        await producer.write({place: [(b"", b"gone"), (b"", b"kept")]})
        admin = AIOKafkaAdminClient(bootstrap_servers=cluster.brokers)
        await admin.start()
        await admin.delete_records({TopicPartition(*place): RecordsToDelete(before_offset=1)})
        await admin.close()
        assert await values(fetcher, 1) == {place: [b"kept"]}


async def test_batches_larger_than_a_fetch_arrive_whole(cluster):
    async with opened(cluster) as (fetcher, producer, places):
        large = [bytes([number]) * 400_000 for number in range(5)]
        await producer.write({place: [(b"", value) for value in large] for place in places})
        assert await values(fetcher, 10) == dict.fromkeys(places, large)


async def test_a_batch_whose_answer_is_lost_is_written_once(cluster, fleet, monkeypatch):
    async with opened(cluster) as (_, producer, (place, _)):
        send, losses = AIOKafkaClient.send, [KafkaConnectionError()] * 2

        async def lossy(client, broker, request, **options):
            answer = await send(client, broker, request, **options)
            if type(request) is ProduceRequest and losses:
                raise losses.pop()
            return answer

        monkeypatch.setattr(AIOKafkaClient, "send", lossy)
        assert await producer.write({place: [(b"a", b"1"), (b"b", None)]}) == {place: 0}
        assert await producer.write({place: [(b"c", b"3")]}) == {place: 2}
    assert not losses
    assert await fleet.read(place.topic) == [("a", 1), ("b", None), ("c", 3)]


async def test_a_producer_goes_on_after_a_refusal_and_a_cancel(cluster, fleet):
    async with opened(cluster) as (_, producer, (place, other)):
        with pytest.raises(TopicsRefused, match="MessageSizeTooLarge"):
            await producer.write({place: [(b"large", b"x" * 2_000_000)]})
        await producer.write({place: [(b"a", b"1")]})
        # Its second batch has sequence numbers, and is never sent.
        cut = asyncio.create_task(producer.write({other: [(b"cut", b"1" * 4000)] * 400}))
        await asyncio.sleep(0)
        cut.cancel()
        await producer.write({other: [(b"b", b"2")]})
    assert [key for key, _ in await fleet.read(place.topic) if key != "cut"] == ["a", "b"]
