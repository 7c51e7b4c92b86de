"""Plans and calls that other people wrote: IBM's NESTFUL, and Berkeley's BFCL. Both are
Apache-2.0."""

import asyncio
import json
import math
import operator
import random
from collections import defaultdict

import pytest

import parl
from tests.harness.data import json_schema, needs_data, rows
from tests.harness.hosts import embedded_only

pytestmark = needs_data

ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "inverse": lambda a: 1 / a,
    "factorial": lambda a: math.factorial(int(a)),
    "choose": lambda a, b: math.comb(int(a), int(b)),
    "negate": operator.neg,
    "floor": math.floor,
    "lcm": lambda a, b: math.lcm(int(a), int(b)),
    "gcd": lambda a, b: math.gcd(int(a), int(b)),
    "reminder": operator.mod,
    "sqrt": math.sqrt,
    "speed": operator.truediv,
    "rectangle_area": operator.mul,
    "volume_cylinder": lambda a, b: math.pi * a * a * b,
}


async def in_pieces(text, seed):
    chance = random.Random(seed)
    while text:
        size = chance.randint(1, max(12, len(text) // 8))
        piece, text = text[:size], text[size:]
        yield piece
        await asyncio.sleep(0)


def nestful_plan(calls):
    numbers = {f"{call['label']}.result$": f"${n}" for n, call in enumerate(calls, 1)}
    lines = []
    for n, call in enumerate(calls, 1):
        args = (f"{name}={numbers.get(value, value)}" for name, value in call["args"].items())
        lines.append(f"{n}. {call['name']}({', '.join(args)})")
    return "\n".join(lines)


def json_plan(calls):
    """As NESTFUL itself spells a plan."""
    steps = [{"name": c["name"], "arguments": c["args"], "label": c["label"]} for c in calls]
    return json.dumps(steps, indent=1)


@pytest.mark.parametrize(
    ("host", "spell"),
    [("embedded", nestful_plan), ("embedded", json_plan), ("kafka", nestful_plan)],
    indirect=["host"],
)
async def test_every_nestful_plan_gives_its_authors_answer(host, app, spell):
    def register(name, function):
        @app.tool(name=name, idempotent=True)
        async def tool(arg_0: int | float, arg_1: int | float | None = None):
            return function(arg_0) if arg_1 is None else function(arg_0, arg_1)

    for name, function in ARITHMETIC.items():
        register(name, function)
    items = rows("nestful/math.jsonl")
    async with host.serve(app) as client:
        plans = [in_pieces(spell(item["calls"]), item["id"]) for item in items]
        outcomes = await asyncio.gather(*(client.run(plan=plan) for plan in plans))
    assert len(items) == 442
    assert [o.error for o in outcomes if o.error] == []
    assert [o.answer for o in outcomes] == pytest.approx([i["answer"] for i in items], rel=1e-9)


def first_choices(accepted):
    """Each parameter lists the values that it accepts, and "" means that it may be left out."""

    def value(choice):
        if isinstance(choice, dict):
            return first_choices(choice)
        return [value(item) for item in choice] if isinstance(choice, list) else choice

    given = {name: [c for c in choices if c != ""] for name, choices in accepted.items()}
    return {name: value(choices[0]) for name, choices in given.items() if choices}


def numbered(number, tool, args):
    return f"{number}. {tool}({', '.join(f'{k}={v!r}' for k, v in args.items())})"


def trace_token(number, tool, args):
    return f"[TOOL_START:{tool}] {json.dumps(args)} [TOOL_END]"


@embedded_only
async def test_every_bfcl_call_reaches_its_tool_with_exact_arguments(host):
    received = defaultdict(dict)

    async def tool(context: parl.Context, **args):
        received[context.request_id][context.step] = args

    async def check(client, truth):
        calls = [(name, first_choices(args)) for call in truth for name, args in call.items()]
        for spell in (numbered, trace_token):
            plan = "\n".join(spell(n, *call) for n, call in enumerate(calls, 1))
            outcome = await client.run(plan=in_pieces(plan, plan))
            assert outcome.error is None, plan
            got = [args for _, args in sorted(received[outcome.request_id].items())]
            assert json.dumps(got) == json.dumps([args for _, args in calls])
        return len(calls)

    # Some questions define one name in different ways, so each such tool goes to another app.
    answers = {row["id"]: row["ground_truth"] for row in rows("bfcl/parallel_answers.jsonl")}
    groups, seen = defaultdict(list), defaultdict(int)
    for item in rows("bfcl/parallel.jsonl"):
        (function,) = item["function"]
        groups[seen[function["name"]]].append((function, answers[item["id"]]))
        seen[function["name"]] += 1

    checked = 0
    for group in groups.values():
        app = parl.App("bfcl")
        for function, _ in group:
            parameters = json_schema(function["parameters"])
            app.tool(name=function["name"], parameters=parameters, idempotent=True)(tool)
        async with host.serve(app) as client:
            checked += sum(await asyncio.gather(*(check(client, truth) for _, truth in group)))
    assert checked == 540
