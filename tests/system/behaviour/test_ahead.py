"""Work that starts before it is due: pre-warming, and speculative reads."""

import asyncio

import pytest

from tests.harness.hosts import embedded_only
from tests.harness.waiting import until


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_is_warmed_shortly_before_its_inputs_are_due(host, app, streamed):
    warmed, began = asyncio.Event(), asyncio.Event()

    @app.tool(idempotent=True, p95_latency_ms=400)
    async def source():
        began.set()
        await warmed.wait()

    @app.tool(idempotent=True)
    async def model(text):
        return "ran"

    @model.warm
    async def load():
        warmed.set()

    async def lines():
        yield "1. source()\n2. mod"
        await began.wait()
        yield "el($1)"

    async with host.serve(app) as client:
        outcome = await client.run(plan=lines() if streamed else "1. source()\n2. model($1)")
    assert outcome.answer == "ran"
    assert outcome.steps[1].ended_at - outcome.steps[1].planned_at >= 290


@embedded_only
async def test_a_hook_that_fails_or_is_not_due_changes_nothing(host, app, caplog):
    go = asyncio.Event()

    async def wait(value=None):
        await go.wait()

    app.tool(name="near", idempotent=True, p95_latency_ms=1)(wait)
    app.tool(name="far", idempotent=True, p95_latency_ms=600_000)(wait)
    for name in ("soon", "late"):
        app.tool(name=name, idempotent=True)(lambda a, b=None: 0)
        app.warm(name)(lambda: 1 / 0)
    async with host.serve(app) as client:
        run = await client.submit(plan="1. near()\n2. far()\n3. late($1, $2)\n4. soon($1)")
        await until(lambda: "soon could not be warmed: ZeroDivisionError" in caplog.text)
        go.set()
        assert (await run.result()).status == "SUCCESS"
    assert "late could not" not in caplog.text


class Guessing:
    """`decide` answers only once `look` has been called."""

    def __init__(self, app, decides=None, **profile):
        self.looked = []

        @app.tool(idempotent=True, speculative=True, retries=0, **profile)
        async def look(key: str):
            self.looked.append(key)
            return f"{key} {len(self.looked)}"

        @app.tool(**decides or {"idempotent": True})
        async def decide(value: bool):
            await until(lambda: self.looked)
            return value

        app.tool(name="echo", idempotent=True)(lambda value: value)


async def test_a_guess_that_was_right_is_the_steps_one_call(host, app):
    tools = Guessing(app)
    plan = '1. decide(true)\n2. echo(["a"])\n3. if $1: for $key in $2: look($key)'
    async with host.serve(app) as client:
        outcome = await client.run(plan=plan)
    assert (outcome.answer, tools.looked) == (["a 1"], ["a"])


async def test_a_guess_from_before_a_write_is_made_again_though_it_is_cached(host, app):
    Guessing(app, decides={"idempotent": False}, coalesce=True, cache_ttl_ms=600_000)
    async with host.serve(app) as client:
        assert (await client.run(plan='1. decide(true)\n2. if $1: look("a")')).answer == "a 2"
