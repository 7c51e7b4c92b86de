"""Which reads start together. Every read is held, so each that starts does so with no result."""

import asyncio

import pytest

from tests.harness.waiting import until


async def started(engine, code, expected):
    """The calls of the program's first turn, which are all that it makes while they are held."""
    engine.hold = True
    run = await engine.client.submit(code=code)
    await until(lambda: len(engine.calls) >= expected)
    first = [(step.tool, *step.args.values()) for step in (await run.status()).steps.values()]
    engine.open_gates()
    outcome = await run.result()
    assert outcome.status == "SUCCESS", outcome.error
    return first


@pytest.mark.parametrize(
    "code",
    [
        "a = read(0)\nb = read(1)\nc = read(2)\nd = read(3)",
        "a = read(0).name.upper()\nprint(a)\nb = int(read(1).n)\nc = f'{read(2)} {read(3)}'",
        "out = []\nfor i in range(4):\n    out.append(read(i))",
        "total = 0\nfor i in range(4):\n    total += read(i)['n'] * 2",
        "odd = []\nfor i in range(4):\n    r = read(i)\n    if r.odd:\n        odd.append(r)",
        "n = 0\nfor i in range(4):\n    if not read(i).odd:\n        continue\n    n += 1",
        "by = {}\nfor i in range(4):\n    by.setdefault(read(i).odd, []).append(i)",
        "by = {}\nfor i in range(4):\n    k = read(i).odd\n    by[k] = by.get(k, 0) + 1",
        "all = []\nfor i in range(4):\n    all.extend(read(i).items)",
        "all = []\nfor i in range(4):\n    for j in read(i).items:\n        all.append(j)",
        "best = None\nfor i in range(4):\n    r = read(i)\n"
        "    if best is None or r.n > best.n:\n        best = r",
        "bad = []\nfor i in range(4):\n    try:\n        read(i)\n"
        "    except CallError:\n        bad.append(i)",
        "def show(r): return r.name\nout = []\nfor i in range(4):\n    r = read(i)\n"
        "    if r.odd: out.append(show(r))",
        "rows = [{'id': i} for i in range(4)]\nfor row in rows:\n    row['n'] = read(row['id']).n",
        "def main():\n    odd = []\n    for i in range(4):\n        if read(i).odd: odd.append(i)\n"
        "main()",
        "by = {'odd': []}\nfor i in range(4):\n    if read(i).odd: by['odd'].append(i)",
        "import datetime as d\nfor i in range(4):\n"
        "    d.date.fromisoformat('2026-01-01' + read(i).name[:0])",
        "gate = asyncio.Semaphore(2)\nasync def one(i):\n    async with gate:\n"
        "        return await read(i)\nawait asyncio.gather(*[one(i) for i in range(4)])",
        "import logging, dataclasses\n@dataclasses.dataclass\nclass Row:\n    n: int\nrows = []\n"
        "for i in range(4):\n    if read(i).odd: rows.append(Row(i)); logging.info('odd')",
        "[read(i) for i in range(4)]",
        "[i for i in range(4) if read(i).odd]",
        "[j for i in range(4) for j in read(i).items]",
        "{read(i).name: i for i in range(4)}",
        "sum(read(i).n for i in range(4) if i < 9)",
        "', '.join(read(i).name for i in range(4))",
        "max(range(4), key=lambda i: read(i).n)",
        "sorted(range(4), key=lambda i: -read(i).n)",
        "list(map(read, range(4)))",
        "def label(i):\n    if read(i).odd:\n        return 'odd'\n    return 'even'\n"
        "[label(i) for i in range(4)]",
        "async def main():\n    return await asyncio.gather(*(read(i) for i in range(4)))\n"
        "asyncio.run(main())",
    ],
)
async def test_independent_reads_start_together(engine, code):
    assert await started(engine, code, 4) == [("read", n) for n in range(4)]


@pytest.mark.parametrize(
    "rest",
    [
        "read(r.n + 5)",
        "charge(1)\nread(5)",
        "if r.odd:\n    charge(1)\nread(5)",
        "[charge(i) for i in r.items]\nread(5)",
        "def pay(): charge(1)\nr.odd and pay()\nread(5)",
        "import time\ntime.sleep(0)\nread(5)",
        "if r.odd:\n    read(5)",
        "r.odd and read(5)",
        "if r.get('x') is not None:\n    read(5)",
        "if not r.odd:\n    finish(1)\nread(5)",
        "assert r.odd\nread(5)",
        "for i in range(3):\n    if r.odd: break\n    read(5)",
        "try:\n    r['n']\nexcept KeyError:\n    pass\nelse:\n    read(5)",
        "xs = [5]\nys = xs\nif r.odd: ys.pop()\n[read(x) for x in xs]",
        "def f():\n    xs = [5]\n    ys = xs\n    if r.odd: ys.pop()\n"
        "    [read(x) for x in xs]\nf()",
        "xs = [5]\nby = {'a': xs}\nif r.odd: by['a'].pop()\n[read(x) for x in xs]",
        "xs = [5]\nys = xs if r.odd else []\nys.clear()\n[read(x) for x in xs]",
        "any(x.odd or read(5) for x in [r])",
    ],
)
async def test_a_read_waits_for_its_arguments_its_condition_and_any_earlier_write(engine, rest):
    assert await started(engine, f"r = read(1)\n{rest}", 1) == [("read", 1)]


@pytest.mark.parametrize(
    ("rest", "guessed"),
    [
        ("if r.odd:\n    guess(n + 1)", True),
        ("x = guess(6) if r.odd else 0", True),
        ("if not r.odd:\n    finish(0)\nguess(6)", True),
        ("if r.odd:\n    charge(guess(6))", True),
        ("if r.odd:\n    charge(1)\n    guess(6)", False),
        ("if r.odd:\n    n = 7\n    guess(n)", False),
    ],
)
async def test_a_speculative_read_starts_behind_an_unknown_condition(engine, rest, guessed):
    first = await started(engine, f"n = 5\nr = read(1)\n{rest}", 1 + guessed)
    assert first == [("read", 1), *[("guess", 6)] * guessed]
    assert [tool for tool, _ in engine.calls].count("guess") == 1


async def test_a_speculative_read_that_is_not_needed_holds_nothing_up(engine):
    engine.hold = True
    run = await engine.client.submit(code="if read(2).odd:\n    guess(5)\ncharge(1)")
    await engine.called(5, tool="guess")
    engine.gates[2].set()
    outcome = await run.result()
    assert [step.status for step in outcome.steps.values()] == ["SUCCESS", "CANCELLED", "SUCCESS"]
    assert outcome.status == "SUCCESS"


async def test_reads_start_as_the_text_streams_and_writes_wait_for_its_end(either):
    either.hold, ended = True, asyncio.Event()

    async def code():
        yield "a = read(1)\nb = re"
        await either.called(1)
        yield "ad(a.n + 1)\nfor i in (3, 4):\n    read(i)\nreserve(1)\n"
        await either.called(3, 4)
        either.open_gates()
        await ended.wait()
        yield "finish(b.n)"

    run = await either.client.submit(code=code())

    async def has_settled():
        steps = (await run.status()).steps.values()
        return [step.status for step in steps] == ["SUCCESS"] * 4

    await until(has_settled)
    assert either.writes == []
    ended.set()
    outcome = await run.result()
    assert (outcome.answer, either.writes) == (2, [("reserve", 1)]) and outcome.depth >= 4
    assert [step.line for step in outcome.steps.values()] == [1, 4, 4, 2, 5]


async def test_long_programs_keep_within_a_turn_s_limits(engine):
    chain = (
        "def next_of(n):\n    return read(n).n + 1\nn = 0\nfor _ in range(300):\n    n = next_of(n)"
    )
    lines = "\n".join(f"n += read({i}).n" for i in range(500))
    outcome = await engine.run(f"{chain}\n{lines}\nfinish(n)")
    assert outcome.answer == 300 + sum(range(500)), outcome.error


async def test_a_look_ahead_that_passes_a_limit_fails_nothing(engine):
    """Were the read to succeed, the program would never end."""
    outcome = await engine.run("charge(1)\nrefuse()\nimport itertools\nsum(itertools.count())")
    assert (outcome.error_code, engine.writes) == ("step_failed", [("charge", 1)])


async def test_a_program_may_branch_and_nest_as_deep_as_python_allows(engine):
    chain = "n = read(25).n\nif n == 0: pass\n"
    chain += "".join(f"elif n == {n}: x = {n}\n" for n in range(1, 30))
    loops = "".join(f"{' ' * depth}for _ in 'a':\n" for depth in range(15))
    assert (await engine.run(f"{chain}{loops}{' ' * 15}x += read(1).n\nx")).answer == 26
