"""`client.forget`: what goes, what stays, and what a rebuild brings back."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from redis.asyncio import Redis

import parl
from parl.stack import RedisServer
from parl_infra.fleet import FleetConnection
from parl_infra.fleet_threads import FleetThreads
from parl_infra.programs.install import REDIS_8
from parl_infra.redis.stored_outcomes import StoredOutcomes
from parl_infra.redis.views import Views
from parl_infra.similar.index import Index
from parl_infra.similar.on_redis import on_redis
from parl_infra.similar.on_sqlite import SqliteVectorSets
from parl_infra.similar.snapshots import snapshot_of
from parl_infra.similar.words import WordEmbedder
from parl_infra.tasks import first_of
from parl_orchestrator.fleet.recorder import Recorder, TurnRecorder
from parl_schemas.settings import Settings
from tests.harness.fleet import Fleet
from tests.harness.hosts import workers
from tests.harness.waiting import reaches, until

PRIVATE, KEPT = "zanzibar", "timbuktu"


async def converse(client, shop, model, thread):
    """Leaves `PRIVATE` in each place that a run's values reach, and `KEPT` in another run."""
    model.says(f'1. echo("{PRIVATE} cached")\n2. note("{PRIVATE}")\n3. finish($2)')
    model.says(f"It is {PRIVATE}.")
    await client.run(
        f"I live in {PRIVATE}", thread=thread, request_id="one", context={"a": PRIVATE}
    )
    await client.run(plan=f'1. echo("{KEPT}")', request_id="other")
    await client.run(agent="asking", intent={"text": PRIVATE}, thread=thread, request_id="two")
    failed = await client.submit(
        plan=f'1. echo("{PRIVATE * 80_000}")\n2. refund($1, $1.x)', thread=thread
    )
    await failed.result()
    await (await client.rerun(failed)).result()
    assert len(await client.thread(thread)) == 4

    async def is_indexed():
        return "one" in [run.request_id for run in await client.runs(like=PRIVATE)]

    await until(is_indexed)


async def check_forgotten(client, shop, thread):
    again = await client.run(f"I live in {PRIVATE}", thread=thread, request_id="one")
    assert (again.status, again.forgotten, again.answer, again.steps) == ("SUCCESS", True, None, {})
    assert shop.made == [PRIVATE] and await client.thread(thread) == []
    assert (await (await client.get("other")).result()).answer == KEPT
    run = await client.get("two")
    for attempt in (run.replay(), client.rerun(run)):
        with pytest.raises(parl.Conflict, match="has been forgotten"):
            await attempt


@pytest.fixture
def shop(shop):
    @shop.app.tool(idempotent=False)
    def note(text: str):
        shop.made.append(text)
        return text

    @shop.app.agent
    async def asking(text: str):
        return await parl.ask(text)

    return shop


async def test_no_byte_is_left_in_the_files(shop, model, thread, tmp_path):
    def holds(text):
        return [
            p.name for p in tmp_path.iterdir() if p.is_file() and text.encode() in p.read_bytes()
        ]

    def rowids():
        with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
            return [db.execute(f"SELECT rowid FROM {t}").fetchall() for t in ("runs", "catalog")]

    settings = {"data_dir": tmp_path, "embedder": "local"}
    async with parl.connect(shop.app, **settings, **model.settings):
        pass  # Opening it again leaves a gap among the catalog's rowids.
    async with parl.connect(shop.app, **settings, **model.settings) as client:
        await converse(client, shop, model, thread)
        assert {name.partition(".")[0] for name in holds(PRIVATE)} == {"journal", "similar"}
        async with parl.connect(data_dir=tmp_path) as operator:
            before = rowids()
            await operator.forget(thread=thread)
            assert rowids() == before
        assert not holds(PRIVATE) and holds(KEPT)
        assert [run.request_id for run in await client.runs(like=f"{PRIVATE} echo")] == ["other"]
        await check_forgotten(client, shop, thread)
    assert not holds(PRIVATE)


@pytest.mark.parametrize(("owner", "slow"), [(WordEmbedder, "embed"), (SqliteVectorSets, "put")])
async def test_a_run_that_is_forgotten_while_it_is_being_indexed_stays_out(
    shop, monkeypatch, owner, slow
):
    held, go, added = asyncio.Event(), asyncio.Event(), asyncio.Event()
    real, add = getattr(owner, slow), Index.add

    async def hold(self, items):
        if items and not held.is_set():  # The live run's entry, which its outcome's overtakes.
            held.set()
            await go.wait()
        return await real(self, items)

    async def adding(self, snapshots):
        await add(self, snapshots)
        if snapshots and snapshots[0].ended_at is None:
            added.set()

    monkeypatch.setattr(owner, slow, hold)
    monkeypatch.setattr(Index, "add", adding)
    settings = {"data_dir": ":memory:", "embedder": "local", "index_interval_ms": 10}
    async with parl.connect(shop.app, **settings) as client:
        run = await client.submit(plan=f'1. refund("{PRIVATE}", 5000)')
        await held.wait()
        await run.cancel()
        await run.result()
        await until(lambda: client.runs(like=PRIVATE))
        await client.forget(request_id=run.request_id)
        go.set()
        await added.wait()
        assert await client.runs(like=PRIVATE) == []


async def everything_in(redis):
    async def text(key):
        value = await redis.get(key)
        return StoredOutcomes().record(value) if b":outcome:" in key else value

    readers = {
        b"string": text,
        b"set": redis.smembers,
        b"hash": redis.hgetall,
        b"zset": lambda key: redis.zrange(key, 0, -1),
    }

    async def vectors(key):
        names = await redis.execute_command("VRANDMEMBER", key, 1000)
        return [await redis.execute_command("VGETATTR", key, name) for name in names]

    keys = await redis.keys()
    return str([await readers.get(await redis.type(key), vectors)(key) for key in keys])


async def test_nothing_is_left_in_redis_and_a_rebuild_brings_nothing_back(
    kafka, shop, model, thread, tmp_path, monkeypatch
):
    with (
        RedisServer(tmp_path / "redis", program=REDIS_8) as server,
        Fleet(kafka.address, server.address, tmp_path) as fleet,
    ):
        fleet.settings |= {"partitions": 2, "session_timeout_ms": 6000}
        (orchestrator,) = await fleet.serve("orchestrator", embedder="local")
        async with (
            workers(shop.app, fleet.settings | model.settings),
            fleet.connect() as client,
            Redis.from_url(server.address) as redis,
        ):
            await converse(client, shop, model, thread)
            await client.run(plan=f'1. echo("{KEPT}")', thread="kept")
            late = snapshot_of(await (await client.get("one")).result())
            await client.forget(thread=thread)
            settings = Settings(**fleet.settings, embedder="local")
            async with on_redis(settings, client.transport.registry.store) as index:
                index.vector_sets.put = lambda _: pytest.fail("it is stored, if only for a moment")
                await index.add([late])  # As an indexer does that is behind.
            assert PRIVATE not in await everything_in(redis)
            await check_forgotten(client, shop, thread)

            await redis.flushall()
            await until(lambda: client.runs(like=KEPT))
            assert [turn.answer for turn in await client.thread("kept")] == [KEPT]
            await check_forgotten(client, shop, thread)
            assert PRIVATE not in await everything_in(redis)

            orchestrator.kill()
            await redis.flushall()
            await rebuild_watched(fleet, redis, monkeypatch)


async def rebuild_watched(fleet, redis, monkeypatch):
    """One record at a time, with a look at Redis after each."""

    def watched(write):
        async def writing(*args):
            await write(*args)
            assert PRIVATE not in await everything_in(redis)

        return writing

    monkeypatch.setattr(Views, "write", watched(Views.write))
    monkeypatch.setattr(FleetThreads, "copy", watched(FleetThreads.copy))
    async with FleetConnection.open(Settings(**fleet.settings), service=True) as connection:
        copies = [Recorder(connection, [0, 1], lambda _: []), TurnRecorder(connection, [0, 1])]
        for copy in copies:
            copy.batch = 1
        rebuilt = until(lambda: all(copy.copied_at for copy in copies))
        await first_of(rebuilt, *(copy.run() for copy in copies))
    assert KEPT in await everything_in(redis)


async def test_one_run_goes_from_its_thread_and_a_live_or_child_run_is_refused(
    host, shop, model, thread
):
    model.scripts += ["Yes.", "1. finish(1)"]
    async with host.serve(shop.app, **model.settings) as client:
        first = await client.run(agent="asking", intent={"text": PRIVATE}, thread=thread)
        live = await client.submit(plan=f'1. refund("{KEPT}", 5000)', thread=thread)
        await reaches(live, 1, "WAITING")
        for wrong, cause in (
            ({"thread": thread}, "has not ended"),
            ({"request_id": live.request_id}, "has not ended"),
            ({"request_id": first.steps[1].run}, "forget that one"),
            ({"request_id": first.request_id, "tenant": "acme"}, "there is no run"),
            ({}, "say what to forget"),
        ):
            with pytest.raises(parl.ParlError, match=cause):
                await client.forget(**wrong)
        assert len(await client.thread(thread)) == 2
        await asyncio.gather(*(client.forget(request_id=first.request_id) for _ in range(2)))
        assert (await (await client.get(first.steps[1].run)).result()).forgotten
        await client.run("Well?", thread=thread)
    shown = str(model.requests[-1])
    assert KEPT in shown and PRIVATE not in shown


async def test_the_reruns_of_a_read_go_with_it_and_a_mistyped_thread_is_refused(host, shop):
    async with host.serve(shop.app) as client:
        run = await client.submit(plan=f'1. echo("{PRIVATE}")')
        await run.result()
        reruns = [await client.rerun(run, from_step=1) for _ in range(2)]
        await asyncio.gather(*(rerun.result() for rerun in reruns))
        await client.forget(request_id=run.request_id)
        for rerun in reruns:
            assert (await (await client.get(rerun.request_id)).status()).forgotten
        with pytest.raises(parl.UnknownRun, match="has no turn"):
            await client.forget(thread="nosuch")
