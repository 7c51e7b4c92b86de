"""`@app.lifespan` and `Context.emit`, on both hosts."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import parl
from tests.harness.hosts import embedded_only


async def test_lifespans_are_open_while_tools_run_and_close_in_reverse(host, app):
    story = []

    @app.lifespan
    async def pool():
        story.append("pool")
        yield
        story.append("pool closed")

    @app.lifespan
    @asynccontextmanager
    async def session():
        story.append(asyncio.get_running_loop())
        yield
        story.append("session closed")

    @app.tool(idempotent=True)
    async def query():
        return story == ["pool", asyncio.get_running_loop()]

    with pytest.raises(KeyError):
        async with host.serve(app) as client:
            assert (await client.run(plan="1. query()")).answer is True
            raise KeyError
    assert story[2:] == ["session closed", "pool closed"]


@embedded_only
async def test_a_lifespan_that_fails_stops_the_start_and_closes_the_earlier_ones(host, app):
    closed = []

    @app.lifespan
    async def first():
        yield
        closed.append("first")

    @app.lifespan
    async def database():
        raise OSError("refused")
        yield

    with pytest.raises(parl.ParlError, match="lifespan database failed to start: OSError: refused"):
        async with host.serve(app):
            pass
    assert closed == ["first"]
    with pytest.raises(parl.ConfigError, match="one `yield`"):
        app.lifespan(asyncio.sleep)


async def test_progress_reaches_a_reader_in_order_while_the_tool_runs(host, app):
    heard = asyncio.Event()

    @app.tool(idempotent=True)
    async def stream(context: parl.Context):
        for word in ("a", {"b": 1}):
            context.emit(word)
        await heard.wait()

    @app.tool(idempotent=False)
    def count(context: parl.Context):
        for number in range(20):
            context.emit(number)
        with pytest.raises(ValueError, match=r"over the limit of 64,000$"):
            context.emit("x" * 64_000)

    async with host.serve(app) as client:
        run, found = await client.submit(plan="1. stream()\n2. count() after $1"), []
        async for event in run.events():
            if event.kind == "progress":
                found.append((event.step, event.value))
                heard.set()
        assert found == [(1, "a"), (1, {"b": 1}), *((2, number) for number in range(20))]
        assert (await run.result()).status == "SUCCESS"
