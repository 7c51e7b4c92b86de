"""Records what both hosts store, as samples that every later release must open.

    python -m tests.system.formats.samples tests/system/formats/v2

Make a new folder when a format's version changes. Never record a released one again.
"""

import asyncio
import gzip
import json
import re
import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from aiokafka import AIOKafkaProducer
from redis import Redis

import parl
from parl.stack import KafkaServer, RedisServer
from parl.testing import ScriptedModel
from parl_infra.kafka.cluster import Cluster
from parl_schemas.settings import Settings
from tests.guest.rust import rust_probe
from tests.harness import tools
from tests.harness.fleet import Fleet
from tests.harness.waiting import reaches, until
from tests.system.formats import killed
from tests.system.wasm_agents.intents import call, do, script

APP = "tests.harness.tools:app"
SERVICES = ("orchestrator", "executor-python", "executor-wasm")
BIG = 600_000  # Large enough for a blob, and for a snapshot in parts.
LASTING = killed.LASTING
FIRST_HALF, SECOND_HALF = '1. read("a")\n2. finish([$1,\n "b', '"])'


def fleet_settings(folder):
    return LASTING | {"topic_prefix": f"formats-{folder.name}", "partitions": 1}


def load(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def restore_sqlite(folder, directory):
    path = directory / "journal.sqlite"
    path.write_bytes(gzip.decompress((folder / "journal.sqlite.gz").read_bytes()))
    return path


async def restore_fleet(folder, settings):
    """No group's offsets are restored, so every call is delivered again, to the old ledger."""
    records = load(folder / "kafka.jsonl.gz")
    await Cluster(Settings(**settings)).create_topics(row["topic"] for row in records)
    async with AIOKafkaProducer(bootstrap_servers=settings["kafka"]) as producer:
        for row in records:
            value = row["value"] and row["value"].encode(errors="surrogateescape")
            await producer.send(row["topic"], value, row["key"].encode())
    with Redis.from_url(settings["redis"], encoding=killed.BYTES) as redis:
        for row in load(folder / "redis.jsonl.gz"):
            if "scores" in row:
                redis.zadd(row["key"], row["scores"])
            else:
                redis.set(row["key"], row["value"])


def _module():
    """The probe, with the folder that its panic messages name blanked out."""
    home = re.escape(bytes(Path.home()))
    crates = re.compile(home + rb"[\w./-]*?/registry/src/[\w.-]+")
    module = crates.sub(lambda found: b"_" * len(found[0]), rust_probe().read_bytes())
    assert not re.search(home + b"/", module)
    return module


async def _half_a_plan():
    yield FIRST_HALF
    await asyncio.Event().wait()


async def _make_runs(client, model):
    """Ended, cancelled, waiting, with a plan that still streams, and an agent's that waits."""
    model.says('1. email("ann")\n', "2. join()")
    model.says("Sent.")
    await client.run("Write to Ann", request_id="done")
    cancelled = await client.submit(plan="1. pay(1)", request_id="cancelled")
    await cancelled.cancel()
    await cancelled.result()
    plan = f'1. big({BIG})\n2. email("bob")\n3. pay(5) after $1, $2\n4. finish([len($1), $2, $3])'
    await reaches(await client.submit(plan=plan, request_id="parked"), 3, "WAITING")
    await reaches(await client.submit(plan=_half_a_plan(), request_id="streaming"), 1, "SUCCESS")
    await client.deploy("probe", _module(), version="1")
    intent = script(call("email", to="cy"), do("random"), call("pay", cents=7))
    await reaches(
        await client.submit(agent="probe", intent=intent, request_id="agent"), 2, "WAITING"
    )


async def _record_embedded(folder, scratch, model):
    with chdir(scratch):
        async with parl.connect(tools.app, data_dir="data", **LASTING, **model.settings) as client:
            await _make_runs(client, model)
        async with parl.connect(data_dir="data", **LASTING) as operator:
            await (await operator.get("parked")).approve(3)  # It stays in the mail.
    with closing(sqlite3.connect(scratch / "data" / "journal.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(scratch / "copy")])
    (folder / "journal.sqlite.gz").write_bytes(
        gzip.compress((scratch / "copy").read_bytes(), mtime=0)
    )


async def _record_fleet(folder, fleet, model):
    fleet.settings |= fleet_settings(folder)
    services = await fleet.serve(*SERVICES, "planner", app=APP, **model.settings)
    cluster = Cluster(Settings(**fleet.settings))
    await fleet.produce(cluster.topics.runs, "junk", b"not a record")
    async with fleet.connect() as client:
        await _make_runs(client, model)

        async def all_listed():
            return len(await client.runs()) == 5

        await until(all_listed)
    for service in reversed(services):
        await asyncio.to_thread(service.stop)

    topics = cluster.topics
    names = [topics.catalog, topics.runs, topics.changelog, topics.outcomes, topics.events]
    names += [topics.plan_requests, topics.turns, topics.dead]
    names += [*map(topics.tool, ("email", "big", "read"))]
    await cluster.create_topics(names)
    records = [
        {
            "topic": name,
            "key": record.key.decode(),
            "value": record.value and record.value.decode(errors="surrogateescape"),
        }
        for name in names
        async for batch in cluster.read(name, 0)
        for record in batch
    ]
    killed.save_rows(folder / "kafka.jsonl.gz", records)

    killed.save_redis(folder, fleet.settings["redis"])


async def main(folder):
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        with (
            KafkaServer(scratch / "kafka") as kafka,
            RedisServer(scratch / "redis") as redis,
            Fleet(kafka.address, redis.address, scratch) as fleet,
        ):
            async with ScriptedModel() as model:
                await _record_embedded(folder, scratch, model)
                await _record_fleet(folder, fleet, model)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).absolute()))
