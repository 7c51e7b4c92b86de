"""A fleet for one test: topics of its own, service processes, and raw access to its records."""

import json
import os
import sys
from pathlib import Path
from secrets import token_hex

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

import parl
from parl_core.snapshots import dormant
from parl_infra.kafka.cluster import Cluster
from parl_schemas.settings import Settings
from parl_schemas.topics import Topics
from tests.harness.forking import Forked
from tests.harness.waiting import until

ROOT = Path(__file__).parents[2]
PARL = [sys.executable, "-m", "parl"]


def environment(settings):
    named = {f"PARL_{key.upper()}": str(value) for key, value in settings.items()}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # Without cached bytecode each of the many processes takes twice as long to start.
    return {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "", **named}


def _parsed(record):
    """A part of a large snapshot is not JSON by itself."""
    value = record.value
    if not value or b"/#part/" in record.key:
        return value
    return json.loads(dormant.decompress(value) if value.startswith(dormant.PREFIX) else value)


class Fleet:
    def __init__(self, kafka, redis, directory):
        self.settings = {"kafka": kafka, "redis": redis, "topic_prefix": f"t{token_hex(4)}"}
        self.settings["session_timeout_ms"] = 2000
        self.topics = Topics(self.settings["topic_prefix"])
        self.directory = directory
        self.services = []

    @staticmethod
    def new_app():
        return parl.App(f"test{token_hex(3)}")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for service in self.services:
            service.kill()
            if "PYTEST_CURRENT_TEST" in os.environ:  # It shows this only for a test that failed.
                print(f"--- {service.name}\n{service.log.read_text()[-4000:]}")

    def start(self, name, wait=True, prepare=None, **settings):
        """A real `parl serve` process, whose working folder is the fleet's."""
        log = self.directory / f"{name}-{len(self.services)}.log"
        env = environment(self.settings | settings)
        service = Forked(name, env, log, prepare)
        self.services.append(service)
        service.start(wait=wait)
        return service

    async def serve(self, *names, **settings):
        """The same for several at once, without holding up the event loop."""
        started = [self.start(name, wait=False, **settings) for name in names]
        return [await service.ready() for service in started]

    def connect(self, **settings):
        return parl.connect(**self.settings | settings)

    async def produce(self, topic, key, *values, partition=None):
        """Dicts as JSON and bytes as they are, with no code of PARL's in between."""
        async with AIOKafkaProducer(bootstrap_servers=self.settings["kafka"]) as producer:
            for value in values:
                data = json.dumps(value).encode() if isinstance(value, dict) else value
                await producer.send_and_wait(topic, data, key.encode(), partition)

    async def read(self, topic):
        """Every record that the topic holds now, as (key, parsed value or None)."""
        cluster = Cluster(Settings(**self.settings))
        await cluster.create_topics([topic])
        return [
            (record.key.decode(), _parsed(record))
            for partition in range(cluster.partitions(topic))
            async for batch in cluster.read(topic, partition)
            for record in batch
        ]

    async def truncate(self, topic):
        """Deletes all of its records, as Kafka does once they are past their retention."""
        cluster = Cluster(Settings(**self.settings))
        await cluster.create_topics([topic])
        ends = await cluster.end_offsets(topic, range(cluster.partitions(topic)))
        admin = AIOKafkaAdminClient(bootstrap_servers=self.settings["kafka"])
        await admin.start()
        try:
            await admin.delete_records(
                {
                    TopicPartition(topic, number): RecordsToDelete(end)
                    for number, end in ends.items()
                }
            )
        finally:
            await admin.close()

    async def values(self, topic, key, count=1):
        """The values under this key, once there are at least so many."""

        async def enough():
            found = [value for found_key, value in await self.read(topic) if found_key == key]
            return len(found) >= count and found

        return await until(enough)
