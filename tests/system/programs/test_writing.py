"""Python as models write it, and the mistakes that are found before any write."""

import pytest

PROGRAM = 'r = read(2)\nif r["n"] > 1:\n    charge(r.n)\nfinish(r.name)'
FENCED = f"```python\n{PROGRAM}\n```"


def indented(text):
    return "".join(f"   {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        PROGRAM,
        "\ufeff" + PROGRAM.replace("\n", "\r\n") + "\r\n",
        PROGRAM.replace("\n", "\r").replace("    ", "\t"),
        indented(PROGRAM),
        FENCED,
        f"```\n{PROGRAM}\n```\n",
        f"```py\n{PROGRAM}",
        f"{PROGRAM}\n```",
        f"<code>\n{PROGRAM}\n</code>",
        f"here's how (I think:\n\n{FENCED}\n\nThis uses charge(n). Output:\n```\nname2\n```",
        f"1. Run this:\n{indented(FENCED)}2. That's all.",
        f"Sure! Here's the program:\n\n{PROGRAM}\n\nIt reads, then charges.\n- **Note:** it's safe",
        f"<think>\nMaybe:\n```python\ncharge(9)\n```\n</think>\n\n{FENCED}",
        f"<think>charge(9)</think>{PROGRAM}",
        f"I'd try\ncharge(9)\nno, that's wrong.</think>\n{FENCED}",
        f"```python\ncharge(9)\n```\nNo, order #9 is paid.</think>\n{FENCED}",
        f"charge(9)\nhmm 'no.</think> Here's it\n{FENCED}",
        f"{FENCED}\ncharge(n) charges the card. I did not call refund().",
        f"class A:\n    balance: int\n    def charge(self): pass\n{PROGRAM}",
        PROGRAM.replace("finish(", "finish(answer="),
        f"[THINK]charge(9)[/THINK]{FENCED}",
        f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{FENCED}",
        f"```python\nr = read(2)\n```\nThen:\n```python\n{PROGRAM.partition(chr(10))[2]}\n```",
        f'"""A script.\n\n```\n</think>\n"""\n# </think>\nx = "<think>"\n{PROGRAM}',
        'r = await read(\n    n=2,\n)\n\nawait charge(await read(2)["n"])\nfinish(r.name)',
        "import asyncio\n\nasync def main():\n    a, b = await asyncio.gather(read(2), read(3))\n"
        "    async with asyncio.Semaphore(2):\n        await charge(a.n)\n    return a.name\n\n"
        'if __name__ == "__main__":\n    finish(asyncio.run(main()))',
        "async with asyncio.TaskGroup() as group:\n    task = group.create_task(read(2))\n"
        "charge(task.result().n)\n(await task).name",
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_each_way_to_write_a_program_runs_the_same(engine, text, streamed):
    async def pieces():
        for start in range(0, len(text), 3):
            yield text[start : start + 3]

    outcome = await engine.run(pieces() if streamed else text)
    assert (outcome.answer, engine.writes) == ("name2", [("charge", 2)]), outcome.error
    assert "charge(" in outcome.code.splitlines()[outcome.steps[max(outcome.steps)].line - 1]


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("r = read(1)\n[r.items, len(r.items()), r.get('n'), r.copy().n]", [[1, 2], 4, 1, 1]),
        ("trips = trips.for_two('Oslo', max_stops=1)\ntrips", {"from": "Oslo", "max-stops": 1}),
        ("trips.for_two(from_='Oslo')", {"from": "Oslo"}),
        ("trips.find(**{'from': 'Oslo'})['from']", "Oslo"),
        (
            "xs = await asyncio.gather(refuse(), *[read(1) for _ in 'x'], return_exceptions=True)"
            "\n[type(x).__name__ for x in xs]",
            ["CallError", "Record"],
        ),
        ("from time import sleep\nsleep(0.001)\nawait asyncio.sleep(0)\n1", 1),
        ("import json\njson.dumps(read(1).items)", "[1, 2]"),
    ],
)
async def test_tools_and_results_are_used_in_the_usual_ways(engine, code, answer):
    outcome = await engine.run(code)
    assert outcome.answer == answer, outcome.error


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        ("if r.odd\n    pass", "line 3: SyntaxError: expected ':'"),
        ("x = (1,", "line 3: SyntaxError: '(' was never closed"),
        ("break", "line 3: SyntaxError: 'break' outside loop"),
        (
            "if not r:\n    chrage(2)",
            "line 4: there is no tool or variable named chrage; did you mean charge?",
        ),
        (
            "trips.fnd()",
            "line 3: there is no tool or variable named trips.fnd; did you mean trips.find?",
        ),
        ("print(later)\nlater = 1", "line 3: NameError: name 'later' is not defined"),
        ("import requests", "line 3: ModuleNotFoundError: No module named 'requests'"),
        ("balance = balance()", "line 3: balance is a tool's name"),
        ("def refund(n): pass", "line 3: refund is a tool that exists already"),
        ("for trips in [r]:\n    trips.for_two == 1", "line 3: trips.for_two is a tool's name"),
        ("if not r: charge([1])", "line 3: charge got wrong arguments: n: [1] is not"),
        ("finish('Total:', 3)", "line 3: finish takes one value"),
        ("import datetime\ndatetime.now()", "line 4: AttributeError: module 'datetime' has no"),
        ("trips.find('\\ud83d')", "line 3: trips.find got a wrong argument"),
        ("cart = []\ncart.clear()", "line 3: cart.clear is a tool's name"),
        ("charge(r['id'])", "line 3: KeyError: 'id'; its fields are: n, odd, name, items"),
        ("print(r.id)", "line 3: AttributeError: the result has no field 'id'; its fields are: n,"),
        ("r.items['id']", "line 3: TypeError: list indices must be integers"),
        ("x = charge(2)\nif x.receipt:\n    print(x)\nr.nope", "line 6: AttributeError"),
        ("charge()", "line 3: charge needs the argument n"),
        ("charge(1, 'card', 2)", "line 3: charge got too many positional arguments"),
        (
            "if not r:\n    charge(1, by='cash')",
            "line 4: charge has no parameter by; it takes n, way",
        ),
        (
            "if not r:\n    charge(1, 'gold')",
            "line 4: charge got wrong arguments: way: 'gold' is not",
        ),
        ("charge(r)", "line 3: charge got wrong arguments: n: {"),
        (
            "charge(balance(), way=r.name)",
            "line 3: charge got wrong arguments: way: 'name1' is not",
        ),
        (
            "charge(object())",
            "line 3: charge got a wrong argument: a value of type object",
        ),
        ("finish(print)", "line 3: finish got a wrong argument"),
        ("Now the rest:\ncharge(2)", "line 3: this is not Python"),
        ("Then I call refund(2).", "line 3: refund is outside the program"),
        (
            "```python\ncharge(1)\n```\nOr:\n```python\ncharge(2)\n```",
            "line 8: an earlier code block",
        ),
        ("```python\nr = read(1)\ncharge(2)\n```", "line 2: charge is outside the program"),
        ("<think>\ncharge(2)", "line 3: the reasoning that <think> begins never ends"),
        (
            "release({}, 1)\nparl.search_tools('x')",
            "line 4: there is no tool or variable named parl",
        ),
    ],
)
async def test_a_mistake_is_found_before_any_write(engine, rest, error):
    outcome = await engine.run(f"r = read(1)\ncharge(1)\n{rest}")
    assert error in outcome.error
    assert (outcome.error_code, engine.writes) == ("bad_plan", [])


@pytest.mark.parametrize(
    "rest",
    [
        "if x.receipt > 5:\n    r.nope",
        "try:\n    r['nope']\nexcept KeyError:\n    pass",
        "if x.receipt:\n    r['more'] = 1\nr['more']",
        "alias = r\nif x.receipt:\n    alias['more'] = 1\nr['more']",
        "if x.receipt:\n    y = 1\ny",
        "charge(str(r.n))",
        "try:\n    charge(r.name)\nexcept CallError:\n    pass",
    ],
)
async def test_what_only_looks_like_a_mistake_is_run(engine, rest):
    outcome = await engine.run(f"r = read(1)\nx = charge(1)\n{rest}")
    assert outcome.status == "SUCCESS", outcome.error


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("x = 1\nwhile x: x += 1", "line 2: the program failed: a step ran for over 500 ms"),
        ("x = 1\ny = bytes(1 << 29)", "line 2: MemoryError"),
        ("def f(): f()\nf()", "line 1: RecursionError"),
        ("open('/etc/passwd')", "line 1: FileNotFoundError"),
        ("import time\ntime.sleep(10**9)", "line 2: the program would sleep until over"),
        (
            "#" * (1 << 20) + "\n1",
            "the program is over the limit of 1,048,576 bytes (max_step_bytes)",
        ),
    ],
    ids=["time", "memory", "stack", "files", "sleep", "size"],
)
async def test_a_program_has_an_agent_s_limits(engine, code, error):
    assert (await engine.run(code)).error.startswith(error)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"name": "charge", "arguments": {"n": 1}}', "line 1: charge is outside"),
        (f'{FENCED}\n<tool_call>{{"name": "refund"}}</tool_call>', "line 7: refund is outside"),
        ("```python\ndef main(): charge(1)\n```\n```\nmain()\n```", "line 5: main is outside"),
        ("```python\ndef go(n): charge(n)\ngo(1)\n```\nOr:\n```python\ngo(2)\n```", "line 7: an"),
        ("class E(Exception):\n    def __str__(self): 1 / 0\nraise E", "line 3: E"),
        ("", "the plan has no code"),
        ("# Later.\nThere is nothing to do.", "the plan has no code"),
        ("e = ValueError()\ne.call = 1\nraise e", "line 3: ValueError"),
    ],
)
async def test_no_call_is_lost_or_made_twice_and_any_error_has_its_line(engine, text, error):
    assert ((await engine.run(text)).error[: len(error)], engine.writes) == (error, [])
