"""Real Kafka and Redis: they keep their data, stay on loopback, and explain a failed start."""

import asyncio
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from redis import Redis

from parl.stack import KafkaServer, RedisServer
from parl_schemas.errors import ParlError
from tests.client.stack.watching import listening_hosts, running


async def test_kafka_stays_on_loopback_and_keeps_records_when_killed(tmp_path: Path) -> None:
    with KafkaServer(tmp_path / "a folder, with a comma") as kafka:
        assert listening_hosts(kafka.pid) == ["127.0.0.1"] * 2  # The broker and the controller.
        address = kafka.address
        admin = AIOKafkaAdminClient(bootstrap_servers=address)
        await admin.start()
        await admin.create_topics([NewTopic("kept", 1, 1)])
        await admin.close()
        async with AIOKafkaProducer(bootstrap_servers=address, acks="all") as producer:
            await producer.send_and_wait("kept", b"before")

        kafka.kill()
        kafka.start()

        async with AIOKafkaConsumer(
            bootstrap_servers=address, auto_offset_reset="earliest"
        ) as consumer:
            consumer.assign([TopicPartition("kept", 0)])
            assert (await asyncio.wait_for(consumer.getone(), 30)).value == b"before"
    assert not running({kafka.pid})


async def test_a_cluster_keeps_records_when_a_node_is_killed(tmp_path: Path) -> None:
    nodes = KafkaServer.cluster(tmp_path, 3)
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)
            node.start(wait=False)
        for node in nodes:
            node.wait_ready()
            assert listening_hosts(node.pid) == ["127.0.0.1"] * 2
        admin = AIOKafkaAdminClient(bootstrap_servers=nodes[0].address)
        await admin.start()
        await admin.create_topics([NewTopic("kept", -1, -1, replica_assignments={0: [1, 2, 3]})])
        await admin.close()
        async with AIOKafkaProducer(bootstrap_servers=nodes[0].address, acks="all") as producer:
            await producer.send_and_wait("kept", b"before")

        nodes[0].kill()  # The leader.

        async with AIOKafkaConsumer(
            bootstrap_servers=nodes[1].address, auto_offset_reset="earliest"
        ) as consumer:
            consumer.assign([TopicPartition("kept", 0)])
            assert (await asyncio.wait_for(consumer.getone(), 60)).value == b"before"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_redis_keeps_its_keys_and_port(tmp_path: Path, end: str) -> None:
    with RedisServer(tmp_path) as server:
        address = server.address
        with Redis.from_url(address) as client:
            client.set("key", "before")
        getattr(server, end)()
        assert not running({server.pid})
        server.start()
        with Redis.from_url(address) as client:
            assert client.get("key") == b"before"


def test_redis_is_durable_and_stays_on_loopback(tmp_path: Path) -> None:
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    with RedisServer(tmp_path) as server, Redis.from_url(server.address) as client:
        assert listening_hosts(server.pid) == ["127.0.0.1"]
        assert client.config_get(*wanted) == wanted


def test_a_busy_port_is_named_with_the_log(tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        server = RedisServer(tmp_path, holder.getsockname()[1])
        with pytest.raises(ParlError, match=f"{server.port} is busy.*already in use") as caught:
            server.start()
    assert str(server.log) in str(caught.value)


def test_a_wrong_kafka_setting_is_quoted_on_one_line(tmp_path: Path) -> None:
    server = KafkaServer(tmp_path, properties={"num.io.threads": "many"})
    with pytest.raises(ParlError, match=r"kafka\.log.*num\.io\.threads") as caught:
        server.start()
    assert "\n" not in str(caught.value)
