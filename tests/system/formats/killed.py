"""Records what a release leaves when it is killed with runs finished, waiting and in doubt.

    PYTHONPATH=<the release's packages> python tests/system/formats/killed.py FOLDER

It uses only what every release has, so that any release's own code can write the sample.
"""

import asyncio
import gzip
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from aiokafka import AIOKafkaConsumer, TopicPartition
from redis import Redis

import parl
from parl.stack import KafkaServer, RedisServer

_CENTURY_MS = 100 * 365 * 86_400_000
LASTING = dict.fromkeys(("retention_ms", "approval_timeout_ms", "business_timeout_ms"), _CENTURY_MS)
FLEET = LASTING | {"topic_prefix": "killed", "partitions": 1}
BYTES = "latin-1"  # For values in Redis, some of which are not text.
SERVICES = ("orchestrator", "executor-python")
PLANS = {
    "finished": '1. book("a")\n2. finish($1)',
    "to-settle": '1. book("b")\n2. wire("reply lost") after $1\n3. wire("c") after $2',
    "waiting": '1. book("d")\n2. confirm($1)',
    "mid-write": '1. book("e")\n2. wire("hangs") after $1',
}

app = parl.App("bank")


def _effect(text):
    with Path("effects.txt").open("a") as file:
        file.write(text + "\n")
    return text


def effects(directory):
    path = directory / "effects.txt"
    return path.read_text().splitlines() if path.exists() else []


@app.tool(idempotent=False, undo="unbook")
async def book(name: str):
    return _effect(f"book {name}")


@app.tool(idempotent=False)
async def unbook(args: dict, output: str):
    return _effect(f"un{output}")


@app.tool(idempotent=False, approval=True)
async def confirm(booking: str):
    return _effect(f"confirm {booking}")


@app.tool(idempotent=False, timeout_ms=600_000)
async def wire(name: str):
    _effect(f"wire {name}")
    if name == "reply lost":
        raise ConnectionError
    await asyncio.sleep(600 * (name == "hangs"))


async def _make_runs(client, directory):
    runs = {name: await client.submit(plan=plan, request_id=name) for name, plan in PLANS.items()}
    await asyncio.gather(runs["finished"].result(), runs["to-settle"].result())
    while (await runs["waiting"].status()).status != "WAITING" or (
        "wire hangs" not in effects(directory)
    ):
        await asyncio.sleep(0.05)
    await asyncio.sleep(3)  # For snapshots, and for the views in Redis.


async def _die_embedded():
    async with parl.connect(app, data_dir="data", **LASTING) as client:
        await _make_runs(client, Path())
        os.kill(os.getpid(), 9)


def _record_embedded(folder, scratch):
    subprocess.run([sys.executable, __file__], cwd=scratch)
    with closing(sqlite3.connect(scratch / "data" / "journal.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(scratch / "copy")])
    _save(folder / "journal.sqlite.gz", (scratch / "copy").read_bytes())


async def _record_fleet(folder, scratch, kafka, redis):
    settings = FLEET | {"kafka": kafka, "redis": redis}
    env = os.environ | {f"PARL_{key.upper()}": str(value) for key, value in settings.items()}
    env |= {"PARL_APP": "killed:app", "PYTHONPATH": f"{Path(__file__).parent}:{env['PYTHONPATH']}"}
    services = []
    for name in SERVICES:
        command = [sys.executable, "-m", "parl", "serve", name]
        services.append(subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.PIPE))
        services[-1].stdout.readline()
    async with parl.connect(**settings) as client:
        await _make_runs(client, scratch)
    for service in services:
        service.kill()

    rows = []
    async with AIOKafkaConsumer(bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(topic, 0) for topic in sorted(await consumer.topics())])
        while found := await consumer.getmany(timeout_ms=2000):
            rows += [
                {
                    "topic": r.topic,
                    "key": r.key.decode(),
                    "value": r.value and r.value.decode(errors="surrogateescape"),
                }
                for batch in found.values()
                for r in batch
            ]
    save_rows(folder / "kafka.jsonl.gz", rows)
    save_redis(folder, redis)


def save_redis(folder, url):
    with Redis.from_url(url, decode_responses=True, encoding=BYTES) as store:
        keys = [
            {"key": key, "scores": dict(store.zrange(key, 0, -1, withscores=True))}
            if store.type(key) == "zset"
            else {"key": key, "value": store.get(key)}
            for key in sorted(store.scan_iter())
        ]
    save_rows(folder / "redis.jsonl.gz", keys)


def save_rows(path, rows):
    _save(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def _save(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


def main(folder):
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as name:
        _record_embedded(folder, Path(name))
    with TemporaryDirectory() as name:
        scratch = Path(name)
        with KafkaServer(scratch / "kafka") as kafka, RedisServer(scratch / "redis") as redis:
            asyncio.run(_record_fleet(folder, scratch, kafka.address, redis.address))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute()) if sys.argv[1:] else asyncio.run(_die_embedded())
