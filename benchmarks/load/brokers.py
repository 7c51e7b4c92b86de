"""Three brokers with replication 3: how the work spreads, and what the death of one costs."""

import asyncio
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from benchmarks.load.rig import LANES, Driver, Servers, cpu_seconds, cpu_since, engine
from benchmarks.load.showing import evenness, shares, table, verdict

_PARTITIONS = 6  # So that three can lead as many each.
_SHARE = 0.25  # Of the rate of orders: what is offered around the kill.
_PATIENCE_S = 90


def measure(servers: Servers, seconds: float, images: Path) -> None:
    pids = {str(number): broker.pid for number, broker in enumerate(servers.brokers, 1)}
    address = servers.fleet()["kafka"]
    with engine("Kafka", servers, partitions=_PARTITIONS) as (driver, _):
        driver.run("orders", seconds / 2, lanes=LANES)
        led, before = asyncio.run(_led(address)), cpu_seconds(pids)
        result = driver.run("orders", seconds, lanes=LANES)
        cpu, led = cpu_since(before, pids), asyncio.run(_led(address)) - led
        rate, records = result["ended"] / result["seconds"], [led[int(name)] for name in pids]
        print(f"Each topic has {_PARTITIONS} partitions and 3 replicas, of which 2 must confirm.")
        table(
            ("brokers", "runs a second", "shares of records, as leader", "of their CPU", "target"),
            [(3, f"{rate:,.0f}", shares(records), shares(list(cpu.values())), evenness(records))],
        )
        _kill_one(servers, driver, _SHARE * rate, seconds)


async def _led(address: str) -> Counter[int]:
    """The records in the partitions that each broker leads."""
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        topics = [topic for topic in await admin.describe_topics() if not topic["is_internal"]]
    finally:
        await admin.close()
    leaders = {}
    for topic in topics:
        for part in topic["partitions"]:
            if len(part["replicas"]) != 3:
                sys.exit(f"{topic['topic']} has {len(part['replicas'])} replicas, not 3")
            leaders[TopicPartition(topic["topic"], part["partition"])] = part["leader"]
    led: Counter[int] = Counter()
    async with AIOKafkaConsumer(bootstrap_servers=address) as consumer:
        for place, end in (await consumer.end_offsets(list(leaders))).items():
            led[leaders[place]] += end
    return led


def _kill_one(servers: Servers, driver: Driver, rate: float, seconds: float) -> None:
    path = servers.directory / "marks"
    driver.run("marked", 0.5, lanes=1, path=str(path))  # This makes the tool's topic.
    path.unlink()
    driver.start("marked", 4 * seconds, rate=rate, patience=_PATIENCE_S, path=str(path))
    time.sleep(seconds)
    servers.brokers[0].kill()
    result = driver.finish()
    print(
        f"Then {rate:,.0f} runs a second arrive for {4 * seconds:g} s, and after {seconds:g} s one "
        "broker gets kill -9 and stays dead. Each run has a write that adds a line to a file."
    )
    _report(result, Counter(path.read_text().split()))


def _report(result: dict[str, Any], marks: Counter[str]) -> None:
    faults = {
        "runs refused": result["refused"],
        "runs lost": result["open"],
        "writes missing": max(len(result["ends"]) - len(marks), 0),
        "writes repeated": marks.total() - len(marks),
    }
    pause = max(later - earlier for earlier, later in pairwise(result["ends"]))
    table(
        ("figure", "result", "target"),
        (
            ("runs", f"{result['offered']:,}", ""),
            *((name, count, verdict("0", not count)) for name, count in faults.items()),
            ("longest time with no run ending, s", f"{pause:.1f}", ""),
            ("slowest run, s", f"{max(result['latencies']):.1f}", ""),
        ),
    )
