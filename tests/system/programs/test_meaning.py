"""A program means what it means in plain CPython, whatever the engine overlaps."""

import asyncio
import json
import os
import random
from collections import Counter
from functools import partial
from io import StringIO

import pytest

import parl
from tests.system.programs.generating import Generator, World

SEEDS = int(os.environ.get("PROGRAM_SEEDS", 80))


class Finished(BaseException):
    pass


class CallError(Exception):
    pass


def in_cpython(code):
    """The answer, or the error's class; what was printed; and the world as it was left."""

    def finish(value):
        raise Finished(json.loads(json.dumps(value)))

    world, printed = World(CallError), StringIO()
    names = {name: getattr(world, name) for name in ("get", "put", "risky")}
    names |= {"finish": finish, "CallError": CallError, "print": partial(print, file=printed)}
    try:
        exec(code, names)
    except Finished as finished:
        return finished.args[0], printed.getvalue(), world
    except Exception as error:
        return type(error), printed.getvalue(), world


@pytest.fixture(scope="module")
async def run_in_parl():
    app, worlds, chance = parl.App("generated"), {}, random.Random(1)

    def serve(name):
        async def tool(value: int, ctx: parl.Context):
            result = getattr(worlds[ctx.request_id], name)(value)
            await asyncio.sleep(chance.choice([0, 0, 0.002]))  # Results come in any order.
            return result

        app.add(tool, name=name, idempotent=name != "put")

    for name in ("get", "put", "risky"):
        serve(name)

    async def run(code, streamed):
        async def lines():
            for line in code.splitlines(keepends=True):
                yield line
                await asyncio.sleep(0)

        world = worlds[name := f"run{len(worlds)}"] = World(parl.PermanentError)
        return await client.run(code=lines() if streamed else code, request_id=name), world

    async with parl.connect(app, data_dir=":memory:") as client:
        yield run


@pytest.mark.parametrize("may_raise", [False, True])
async def test_generated_programs_give_what_cpython_gives(run_in_parl, may_raise):
    seen = Counter()
    for seed in range(may_raise, SEEDS, 2):
        code = Generator(seed, may_raise).program()
        answer, printed, expected = in_cpython(code)
        if len(expected.reads) > 150:
            continue
        outcome, world = await run_in_parl(code, streamed=seed % 3 == 0)
        about = f"seed {seed}: {outcome.error}\n{code}"
        assert (world.writes, outcome.printed) == (expected.writes, printed), about
        if isinstance(answer, type):
            cause = "(risky) failed" if answer is CallError else answer.__name__
            assert cause in outcome.error, about
        else:
            assert (outcome.status, outcome.answer) == ("SUCCESS", answer), about
        if not may_raise:  # No read is made that the program doesn't make, or before its turn.
            assert Counter(world.reads) == Counter(expected.reads), about
        planned = Counter(step.planned_at for step in outcome.steps.values())
        seen["overlapped"] += max(planned.values(), default=0) > 1
        seen["read after a write"] += any(writes for writes, _ in expected.reads)
        seen["raised"] += isinstance(answer, type)
    assert min(seen["overlapped"], seen["read after a write"]) > SEEDS / 10
    assert bool(seen["raised"]) == may_raise


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("x = read(1)\nx['n'] + 1", 2),
        ("x = 1", None),
        ("if True:\n    return read(2).n\ncharge(1)", 2),
        ("import sys\nread(1)\nsys.exit()\ncharge(1)", None),
        ("try:\n    finish(1)\nexcept:\n    charge(1)", 1),
        ("try:\n    refuse()\nexcept CallError as e:\n    finish(str(e)[-8:])", "sold out"),
        ("def f():\n    read(1)\n    next(iter([]))\ntry: f()\nexcept StopIteration: finish(5)", 5),
        ("def f(n):\n    return n and read(n).n + f(n - 1)\nf(4)", 10),
        ("def g():\n    for i in range(3): yield read(i).n\nlist(g())", [0, 1, 2]),
        ("while True:\n    try: finish(max([1, 3], key=lambda n: read(n).n))\n    except: pass", 3),
        ("match read(1):\n    case {'odd': True, 'n': n}: finish(n)", 1),
        ("[r.n for i in range(3) if (r := read(i)).odd]", [1]),
        ("from dataclasses import *\n@dataclass\nclass P:\n    n: int\nP(read(1).n)", {"n": 1}),
        ("import statistics as s\ns.mean(read(i).n for i in (1, 3))", 2),
        ("read(1).keys()", "dict_keys(['n', 'odd', 'name', 'items'])"),
        (
            "import decimal\nread(1)\nx = str(decimal.Decimal(1) / 3)\n"
            "decimal.getcontext().prec = 2\nlen(x)",
            30,
        ),
    ],
)
async def test_a_program_gives_its_answer(engine, code, answer):
    outcome = await engine.run(code)
    assert (outcome.status, outcome.answer, engine.writes) == ("SUCCESS", answer, []), outcome.error


async def test_a_run_from_the_top_sees_the_same_chance_and_time_and_prints_once(engine):
    outcome = await engine.run("""
import random, time, uuid
drawn = [random.randrange(10**6), uuid.uuid4().int % 10**6, time.time_ns() // 10**6 % 10**6]
print("once")
made = list(map(lambda n: charge(n).receipt, drawn))
finish(made == drawn)
""")
    assert (outcome.answer, outcome.printed, len(engine.writes)) == (True, "once\n", 3)


async def test_a_program_that_comes_to_another_write_when_run_again_fails(engine):
    code = "import math\nmath.n = getattr(math, 'n', 0) + 1\nlist(map(charge, [math.n, 0]))"
    outcome = await engine.run(code)
    assert "does not come to line 3 as before" in outcome.error
    assert len(engine.writes) == 1
