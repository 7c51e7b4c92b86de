"""Top-3 recall of the index of similar runs, on NESTFUL's questions with words dropped.

python -m scripts.similar_recall [--seeds N]

Each question, with its authors' calls as its history, is indexed as a finished run, in sqlite-vec
and in a Redis 8 that this starts. The embedder is `local`, unless the settings name another.
"""

import argparse
import asyncio
import random
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from parl.stack import RedisServer
from parl_infra.programs.install import REDIS_8
from parl_infra.redis.store import RedisStore
from parl_infra.similar.index import Index
from parl_infra.similar.on_redis import on_redis
from parl_infra.similar.on_sqlite import on_sqlite
from parl_infra.similar.snapshots import snapshot_of
from parl_infra.tasks import now_ms
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.outcomes import Outcome, Status, StepOutcome
from parl_schemas.settings import load_settings
from tests.harness.data import DATA, rows

QUESTIONS = "nestful/math.jsonl"
_DROPPED = {"a third": 1 / 3, "two thirds": 2 / 3}

Item = dict[str, Any]


async def fill(index: Index, items: list[Item]) -> None:
    await index.add([snapshot_of(_as_run(item)) for item in items])


def _as_run(item: Item) -> Outcome:
    steps = (StepOutcome(call["name"], Status.SUCCESS, call["args"]) for call in item["calls"])
    return Outcome(
        request_id=item["id"],
        status=Status.SUCCESS,
        question=item["question"],
        steps=dict(enumerate(steps, 1)),
        created_at=now_ms(),
        ended_at=now_ms(),
    )


async def recall(index: Index, items: list[Item], dropped: float, seed: int) -> float:
    """The share of questions whose own run is among the first three."""
    chance, found = random.Random(seed), 0
    for item in items:
        words = item["question"].split()
        gone = set(chance.sample(range(len(words)), round(len(words) * dropped)))
        text = " ".join(word for place, word in enumerate(words) if place not in gone)
        found += item["id"] in await index.search(DEFAULT_TENANT, text, 3)
    return found / len(items)


async def _report(directory: Path, redis: str, seeds: int) -> None:
    items, settings = rows(QUESTIONS), load_settings(embedder=load_settings().embedder or "local")
    store = RedisStore(redis, settings)
    print(f"{len(items)} questions, embedder {settings.embedder}, seeds 0 to {seeds - 1}")
    ends = {"sqlite-vec": on_sqlite(settings, directory), "Redis": on_redis(settings, store)}
    for name, opening in ends.items():
        async with opening as index:
            await fill(index, items)
            for label, dropped in _DROPPED.items():
                shares = [await recall(index, items, dropped, seed) for seed in range(seeds)]
                spread = f"{min(shares):.1%} to {max(shares):.1%}"
                print(f"{name}, {label} dropped: {statistics.mean(shares):.1%} ({spread})")
    await store.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, choices=range(1, 101), default=5, metavar="N")
    seeds = parser.parse_args().seeds
    if not (DATA / QUESTIONS).exists():
        sys.exit(f"error: the NESTFUL questions are not at {DATA / QUESTIONS}")
    with TemporaryDirectory() as folder, RedisServer(Path(folder), program=REDIS_8) as redis:
        asyncio.run(_report(Path(folder), redis.address, seeds))


if __name__ == "__main__":
    main()
