"""The figures that `Client.tools` gives."""

import asyncio
from secrets import token_hex

import pytest

import parl
from parl_executor.calls import meters
from parl_infra.redis.store import RedisStore
from parl_infra.sqlite.database import Database
from parl_infra.sqlite.store import SqliteStore
from parl_infra.tasks import now_ms
from parl_infra.telemetry import stats
from parl_infra.telemetry.stats import Reading, Reporter, Slice, read_stats
from parl_schemas.settings import Settings
from parl_schemas.stats import ToolStats
from tests.harness.patience import be_patient
from tests.harness.waiting import until


@pytest.fixture(autouse=True)
def no_report_is_given_up(monkeypatch):
    be_patient(monkeypatch.setattr)


async def shown(client, name, **wanted):
    async def look():
        tool = next(tool for tool in await client.tools() if tool.name == name)
        await asyncio.sleep(0.03)
        return all(getattr(tool, key) == value for key, value in wanted.items()) and tool

    return await until(look)


async def test_a_tools_queue_latency_errors_and_breaker_are_shown(host, app):
    go = asyncio.Event()

    @app.tool(idempotent=True, max_concurrency=2)
    async def narrow(n: int):
        await go.wait()

    @app.tool(idempotent=True, retries=0, error_rate=0.01)
    async def broken(n: int):
        raise OSError("down")

    async with host.serve(app, breaker_open_ms=60_000) as client:
        run = await client.submit(plan="\n".join(f"{n}. narrow({n})" for n in range(1, 6)))
        for n in range(6):
            await client.run(plan=f"1. broken({n})")
        waiting = await shown(client, "narrow", running=2, queued=3)
        assert (waiting.calls, waiting.p95_ms, waiting.breaker) == (0, None, "closed")
        failing = await shown(client, "broken", breaker="open")
        assert failing.calls == failing.errors == 5  # The sixth was turned away.

        go.set()
        took = sorted(step.duration_ms for step in (await run.result()).steps.values())
        done = await shown(client, "narrow", running=0, queued=0, calls=5, errors=0)
        assert [done.p50_ms, done.p95_ms] == pytest.approx([took[2], took[4]], rel=0.05)


@pytest.fixture(params=["sqlite", "redis"])
async def store(request, tmp_path):
    if request.param == "sqlite":
        database = Database(tmp_path, "NORMAL")
        yield SqliteStore(database)
        await database.close()
    else:
        settings = Settings(topic_prefix=f"t{token_hex(4)}")
        store = RedisStore(request.getfixturevalue("redis").address, settings)
        yield store
        await store.close()


async def test_executors_are_merged_call_by_call_and_their_reports_age(store, monkeypatch):
    now = now_ms()
    fast = [Reading([Slice(now, 10, 1, {2: 10})], queued=1, running=2) for _ in range(9)]
    slow = Reading([Slice(now - 50_000, 10, 0, {900: 10})], breaker_open=True)
    # All at once, so that they contend for the roster.
    await asyncio.gather(*(Reporter(store, "shop").write({"find": r}) for r in [*fast, slow]))
    await Reporter(store, "other").write({"pay": slow})

    assert await read_stats(store, ["shop"]) == {
        "find": ToolStats(
            calls=100, errors=9, p50_ms=2, p95_ms=900, queued=9, running=18, breaker="open"
        )
    }
    monkeypatch.setattr(stats, "now_ms", lambda: now_ms() + 20_000)
    later = (await read_stats(store, ["shop"]))["find"]
    assert (later.calls, later.p95_ms, later.queued, later.running) == (90, 2, 0, 0)


async def test_an_executor_reports_in_the_background_and_only_while_busy(app, monkeypatch):
    @app.tool(idempotent=True)
    async def echo(n: int):
        return n

    async def write(self, tools):
        written.append(tools)
        await ended.wait()
        await real(self, tools)

    written, ended, real = [], asyncio.Event(), Reporter.write
    monkeypatch.setattr(Reporter, "write", write)
    monkeypatch.setattr(meters, "_EVERY_S", 0.05)

    def reporting():
        name = meters.StatsPublisher.__name__
        return any(task.get_coro().__qualname__.startswith(name) for task in asyncio.all_tasks())

    async with parl.connect(app, data_dir=":memory:") as client:
        assert not reporting()
        await client.run(plan="1. echo(0)")
        await until(lambda: written)
        await client.run(plan="\n".join(f"{n}. echo({n})" for n in range(1, 100)))
        assert reporting()
        ended.set()
        await until(lambda: not reporting())
        assert (await client.tools())[0].calls == 100
    assert len(written) == 2
