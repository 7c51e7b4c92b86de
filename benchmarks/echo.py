"""The floor for any engine on Kafka: two bare aiokafka processes, idempotent and acks=all, that
pass a message out on one topic and back on another. One hop is that round trip."""

import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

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


if __name__ == "__main__":
    uvloop.run(_mirror(sys.argv[1]))
