"""Shows that parsing is linear: ten times the text, fed one character at a time."""

import json
import time
from collections.abc import Callable

from benchmarks.support import spread
from benchmarks.workloads import app
from parl_core.plan import ParserState, PlanError, close, feed
from parl_schemas.catalog import RULES
from parl_schemas.limits import Limits

_CALL = {"name": "work", "arguments": {"seconds": 0, "seed": 1, "inputs": []}}
TEXTS: dict[str, Callable[[int], str]] = {
    "numbered steps": lambda n: "".join(f"{i + 1}. work(0, {i}, [])\n" for i in range(n // 24)),
    "one long string": lambda n: f'1. finish("{"ab$$" * (n // 4)}")',
    "one long list": lambda n: f"1. work(0, 0, [{'12, ' * (n // 4)}])",
    "a JSON plan on one line": lambda n: json.dumps([_CALL] * (n // 72)),
    "prose with no newline": lambda n: "so (it) " * (n // 8),
}
SMALL = 30_000


def seconds(text: str) -> float:
    tools, limits = {tool.spec.name: tool.spec for tool in app.tools()}, Limits()
    state, began = ParserState(rules=RULES), time.perf_counter()
    items = [item for character in text for item in feed(state, character, tools, limits)]
    items += close(state, tools, limits)
    assert not any(isinstance(item, PlanError) for item in items), items[-1]
    return time.perf_counter() - began


def run(rounds: int) -> None:
    print("| text | time for 300 kB, over that for 30 kB |\n|---|---|")
    for name, make in TEXTS.items():
        ratios = [seconds(make(10 * SMALL)) / seconds(make(SMALL)) for _ in range(rounds)]
        print(f"| {name} | {spread(ratios)} |")
