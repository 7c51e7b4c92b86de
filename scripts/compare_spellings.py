"""Gives SmolLM3-3B the shop's 40 tasks in each spelling, and scores the writes that it makes.

A task is right if it made just the expected writes, in any order. Any other write is wrong. Nobody
approves a reworded write, so that one is not made.
"""

import argparse
import asyncio
import sys
from collections import Counter
from typing import Any

import parl
from parl_infra.programs.cache import cache_dir
from scripts.local_model import LARGER_MODEL, SLOTS, ModelServer
from scripts.shop_tasks import TASKS, Write, shop
from scripts.with_stack import run

SPELLINGS = ("numbered", "python", "native")
HALVES = {"tuning": range(1, len(TASKS) + 1, 2), "held-out": range(2, len(TASKS) + 1, 2)}
_COLUMNS = ("right", "wrong writes", "model turns", "prompt tokens", "tokens written")
_SETTINGS: dict[str, Any] = {
    "data_dir": ":memory:",
    "model": LARGER_MODEL,
    "model_temperature": 0,
    "model_max_tokens": 300,
    "model_timeout_ms": 1_800_000,
    "business_timeout_ms": 7_200_000,
    "approval_timeout_ms": 1,
}


async def attempt(url: str, spelling: Any, number: int, slots: asyncio.Semaphore) -> Counter[str]:
    task, writes = TASKS[number - 1], list[Write]()
    connection = parl.connect(shop(writes), model_url=url, model_spelling=spelling, **_SETTINGS)
    async with slots, connection as client:
        outcome = await client.run(task.request)
    made, expected, usage = Counter(writes), Counter(task.writes), outcome.usage
    figures = (made == expected, (made - expected).total(), usage.model_calls)
    score = (*map(int, figures), usage.prompt_tokens, usage.completion_tokens)
    print(spelling, number, score, writes, outcome.error or "", file=sys.stderr)
    print(*outcome.notes, outcome.plan, "", sep="\n", file=sys.stderr, flush=True)
    return Counter(dict(zip(_COLUMNS, score, strict=True)))


async def compare(url: str, spellings: list[str], halves: list[str]) -> None:
    print("| spelling | tasks |", " | ".join(_COLUMNS), "|\n" + "|---" * 7 + "|")
    slots = asyncio.Semaphore(SLOTS)
    for spelling in spellings:
        for half in halves:
            scores = await asyncio.gather(*(attempt(url, spelling, n, slots) for n in HALVES[half]))
            total = sum(scores, Counter[str]())
            figures = " | ".join(f"{total[column]:,}" for column in _COLUMNS)
            print(f"| `{spelling}` | {len(scores)} {half} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spelling", action="append", choices=SPELLINGS)
    parser.add_argument("--half", action="append", choices=HALVES)
    args = parser.parse_args()
    with ModelServer(cache_dir() / "logs", LARGER_MODEL) as server:
        asyncio.run(compare(server.address, args.spelling or [*SPELLINGS], args.half or [*HALVES]))


if __name__ == "__main__":
    run(main)
