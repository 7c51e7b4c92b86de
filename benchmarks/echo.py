"""The floor for any engine on Kafka: two bare aiokafka processes, idempotent and acks=all, that
pass a message out on one topic and back on another. One hop is that round trip."""

import json
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.graphs import CHAIN_LENGTH
from benchmarks.measuring import FEW, HOP, MANY
from parl.stack import Service
from parl_infra.kafka.cluster import Cluster
from parl_schemas.settings import Settings

OUT, BACK = "echo.out", "echo.back"
_MESSAGE = b'{"run": "0123456789abcdef", "step": 1, "args": {"seconds": 0}}'


@asynccontextmanager
async def ends(kafka: str, topic: str) -> AsyncIterator[tuple[Any, Any]]:
    async with (
        AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True, acks="all") as producer,
        AIOKafkaConsumer(bootstrap_servers=kafka) as consumer,
    ):
        consumer.assign([TopicPartition(topic, 0)])
        await consumer.position(TopicPartition(topic, 0))
        yield producer, consumer


async def bounce(producer: Any, consumer: Any, total: int, in_flight: int) -> float:
    """Seconds for `total` round trips."""
    began, sent, back = time.perf_counter(), 0, 0
    while back < total:
        for _ in range(min(in_flight - (sent - back), total - sent)):
            await producer.send(OUT, _MESSAGE, partition=0)
            sent += 1
        back += sum(map(len, (await consumer.getmany(timeout_ms=1000)).values()))
    return time.perf_counter() - began


async def _mirror(kafka: str) -> None:
    async with ends(kafka, OUT) as (producer, consumer):
        print("echo ready", flush=True)
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    await producer.send(BACK, record.value, partition=0)


async def _measure(kafka: str) -> dict[str, float]:
    """With 200 and 2,000 messages in flight, as an "orders" run has about two calls at a time."""
    await Cluster(Settings(kafka=kafka)).create_topics([OUT, BACK])
    command = [sys.executable, "-m", "benchmarks.echo", kafka, "mirror"]
    with Service("echo", command, dict(os.environ), Path(os.devnull)):
        async with ends(kafka, BACK) as pair:
            await bounce(*pair, 2000, 10)  # To warm up.
            chains = [await bounce(*pair, CHAIN_LENGTH, 1) for _ in range(15)]
            return {
                HOP: 1000 * statistics.median(chains) / CHAIN_LENGTH,
                FEW: 30_000 / await bounce(*pair, 30_000, 200),
                MANY: 60_000 / await bounce(*pair, 60_000, 2000),
            }


if __name__ == "__main__":
    if sys.argv[2:]:
        uvloop.run(_mirror(sys.argv[1]))
    print(json.dumps(uvloop.run(_measure(sys.argv[1]))))
