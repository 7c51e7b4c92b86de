"""Large values just work, and awkward ones are exact or a clear error."""

import datetime
import math

import pytest
from pydantic import BaseModel

import parl
from tests.harness.hosts import embedded_only


async def test_a_20_mb_result_reaches_the_next_step_and_the_answer(host, app):
    text = "0123456789" * 2_000_000

    @app.tool(idempotent=False)
    async def export():
        return {"rows": 7, "text": text}

    @app.tool(idempotent=True)
    async def length(text: str):
        return len(text)

    plan = "1. export()\n2. if $1.rows == 7: length($1.text)\n3. finish([$2, $1.text])"
    async with host.serve(app) as client:
        outcome = await client.run(plan=plan)
    async with host.operate() as operator:
        stored = await (await operator.get(outcome.request_id)).result()
    exact = outcome.answer == stored.answer == [20_000_000, text]  # Too large for pytest to diff.
    assert exact, outcome.error


async def test_fifty_results_of_100_kb_go_into_one_step(host, app):
    @app.tool(idempotent=True)
    async def page(n: int):
        return str(n % 10) * 100_000

    @app.tool(idempotent=True)
    async def digest(pages: list[str]):
        return [[page[0], len(page)] for page in pages]

    async with host.serve(app) as client:
        outcome = await client.run(plan=f"1. for $n in {list(range(50))}: page($n)\n2. digest($1)")
    assert outcome.answer == [[str(n % 10), 100_000] for n in range(50)]


async def test_a_plan_larger_than_a_kafka_record_runs_whole_or_streamed(host, app):
    @app.tool(idempotent=True)
    async def length(text: str):
        return len(text)

    plan = "".join(f'{n}. length("{"é" * 400_000}")\n' for n in (1, 2, 3)) + "4. finish([$1, $3])"

    async def streamed():
        yield plan

    async with host.serve(app) as client:
        for given in (plan, streamed()):
            assert (await client.run(plan=given)).answer == [400_000] * 2


@embedded_only
async def test_a_result_past_the_limit_fails_once_naming_the_tool_and_the_limit(host, app):
    @app.tool(idempotent=True, retries=3)
    async def dump():
        return "x" * (64 << 20)

    async with host.serve(app) as client:
        step = (await client.run(plan="1. dump()")).steps[1]
    assert (step.status, step.attempts) == ("FAILED", 1)
    assert step.error == (
        "the result of dump is 67,108,866 bytes, over the limit of 67,108,864 (max_result_bytes)"
    )


class Point(BaseModel):
    x: float


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def cycle():
    value = []
    value.append(value)
    return value


EXACT = [
    ("a\0b", "a\0b"),
    (-(10**1000), -(10**1000)),
    (2**63, 2**63),
    (5e-324, 5e-324),
    ({"v": None, "type": "blob"}, {"v": None, "type": "blob"}),
    (nested(64), nested(64)),
    ((Point(x=1.5), datetime.date(2030, 1, 2)), [{"x": 1.5}, "2030-01-02"]),
]
REFUSED = [
    "\ud800",
    {"\udfff": 1},
    math.nan,
    [math.inf],
    Point(x=math.nan),
    10**5000,
    object(),
    b"\xff",
    nested(65),
    nested(500),
    cycle(),
]


@pytest.mark.parametrize("idempotent", [True, False])
async def test_an_awkward_result_is_exact_or_a_clear_error(host, app, idempotent):
    values = [given for given, _ in EXACT] + REFUSED + [(1 / n for n in [0])]

    @app.tool(idempotent=idempotent)
    async def give(n: int):
        return values[n]

    @app.tool(idempotent=True)
    async def echo(value):
        return value

    async with host.serve(app) as client:
        outcomes = [await client.run(plan=f"1. give({n})\n2. echo($1)") for n in range(len(values))]
    assert [outcome.answer for outcome in outcomes[: len(EXACT)]] == [json for _, json in EXACT]
    for n, outcome in enumerate(outcomes[len(EXACT) :]):
        step = outcome.steps[1]
        assert (n, step.status, step.attempts) == (n, "FAILED", 1)
        assert step.error.startswith("the result of give is ")


async def test_an_awkward_argument_is_exact_or_a_clear_error(host, app):
    @app.tool(idempotent=True)
    async def echo(value):
        return value

    exact = {r'"a\u0000b"': "a\0b", '"a\0b"': "a\0b", str(10**1000): 10**1000}
    refused = [r'"\ud800"', '"\ud800"', "NaN", "1e999", "9" * 5000, "{1, 2}", "b'x'"]
    async with host.serve(app) as client:
        for text, value in exact.items():
            assert (await client.run(plan=f"1. echo({text})")).answer == value
        for text in refused:
            assert (await client.run(plan=f"1. echo({text})")).error.startswith("line 1: ")
        assert (await client.run(plan="1. echo(1)")).answer == 1


async def test_a_catalog_may_be_larger_than_a_brokers_usual_record_but_has_a_limit(host, app):
    app.tool(name="wordy", idempotent=True, description="x" * 1_500_000)(lambda: 1)
    async with host.serve(app) as client:
        assert (await client.run(plan="1. wordy()")).answer == 1
    app.tool(name="wordier", idempotent=True, description="x" * 15_500_000)(lambda: 1)
    with pytest.raises(parl.ConfigError, match=r"tool wordier: the tools take 17\.0 MB"):
        async with host.serve(app):
            pass
