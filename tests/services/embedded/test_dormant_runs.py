"""An embedded run that only waits leaves memory, and comes back as it was."""

import asyncio
import gc
import sqlite3
import time
import weakref
from contextlib import closing

import pytest

import parl
from parl.connecting import open_client
from parl_infra.sqlite.database import Unwritable
from parl_infra.sqlite.run_log import RunLog
from parl_orchestrator.metrics import RUN_METRICS
from tests.harness.waiting import reaches, until

PAY = "1. pay(5)\n2. finish($1)"


@pytest.fixture
def paid(app):
    paid = []

    @app.tool(idempotent=False, approval=True)
    async def pay(cents: int):
        paid.append(cents)
        return cents

    @app.tool(idempotent=False)
    async def charge(cents: int):
        paid.append(cents)

    @app.agent
    async def listener():
        return await parl.receive("go")

    @app.agent
    async def asker():
        return await parl.ask_user("How much?")

    @app.agent
    async def parent():
        return await parl.call_agent("listener", {})

    @app.agent
    async def sleeper():
        await parl.sleep(1)
        return 5

    @app.agent
    async def late_payer():
        await parl.sleep(100)
        await charge(cents=5)

    return paid


@pytest.fixture
def connect(app, paid, tmp_path):
    return lambda **settings: parl.connect(app, data_dir=tmp_path, **settings)


@pytest.fixture
def select(tmp_path):
    def select(query):
        with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
            return [value for (value,) in db.execute(query)]

    return select


def host_of(client):
    return client.transport.engine.orchestrator.host


async def all_dormant(client, count=1):
    host = host_of(client)
    await until(lambda: len(host.dormant.entries) == count and not host.machine.runs)
    await client.transport.flush()


async def send_to_child(client, run):
    child = await client.get((await run.status()).steps[1].run)
    await child.send("go", 5)


WAITS = {
    "approval": (lambda c: c.submit(plan=PAY), lambda c, run: run.approve(1)),
    "question": (lambda c: c.submit(agent="asker"), lambda c, run: run.respond(1, 5)),
    "message": (lambda c: c.submit(agent="listener"), lambda c, run: run.send("go", 5)),
    "child": (lambda c: c.submit(agent="parent"), send_to_child),
    "sleep": (lambda c: c.submit(agent="sleeper"), lambda c, run: asyncio.sleep(0)),
}


async def test_each_kind_of_wait_goes_dormant_and_ends_with_its_owner_or_the_next(connect, select):
    async def start(client):
        runs = [await submit(client) for submit, _ in WAITS.values()]
        host, sleeper = host_of(client), f"default/{runs[-1].request_id}"  # It may have ended.
        await until(lambda: len(host.dormant.entries.keys() - {sleeper}) == 5)  # With the child.
        await until(lambda: not host.machine.runs)
        return [run.request_id for run in runs]

    async def finish(client, ids):
        for id, (_, end_wait) in zip(ids, WAITS.values(), strict=True):
            await end_wait(client, run := await client.get(id))
            assert (await run.result()).answer == 5

    async with connect() as client:
        await finish(client, await start(client))
        ids = await start(client)
    async with connect() as client:
        await finish(client, ids)
    assert select("SELECT run FROM dormant") == []


async def test_a_takeover_replays_nothing_and_logs_its_resume_with_the_next_record(
    connect, select, paid
):
    async with connect() as client:
        await client.submit(plan=PAY, request_id="r")
        await all_dormant(client)
    for _ in range(2):
        async with connect() as client:
            assert list(host_of(client).dormant.entries) == ["default/r"]
    assert select("SELECT count(*) FROM log") == [1]
    async with connect() as client:
        taken_over_at = host_of(client).dormant.inherited_at("default/r")
        await (run := await client.get("r")).approve(1)
        outcome = await run.result()
    assert [gap.until for gap in outcome.downtime] == [taken_over_at]
    types = select("SELECT json_extract(CAST(record AS TEXT), '$.type') FROM log ORDER BY id")
    assert types[:2] == ["submit", "resume"] and types.count("resume") == 1
    assert paid == [5]


async def test_looking_at_a_dormant_run_does_not_wake_it(connect):
    async with connect() as client:
        run = await client.submit(plan=PAY)
        await reaches(run, 1, "WAITING")
        before = await run.status()
        await all_dormant(client)
        (entry,) = host_of(client).dormant.entries.values()
        assert await run.status() == before
        assert [one.needs for one in await client.runs()] == [["approval"]]
        gauges = {family.name: family for family in RUN_METRICS._families()}
        assert gauges["parl_orchestrator_runs_awaiting_approval"].values == {(): 1}
        assert [*host_of(client).dormant.entries.values()] == [entry]


async def test_a_dormant_run_is_watched_cancelled_and_erased(connect, select):
    async with connect() as client:
        run = await client.submit(plan=PAY)
        await all_dormant(client)
        await reaches(run, 1, "WAITING")
        await all_dormant(client)
        await run.cancel()
        assert (await run.result()).status == "CANCELLED"
        await client.forget(request_id=run.request_id)
    assert select("SELECT run FROM dormant UNION SELECT run FROM log") == []


async def test_another_process_approves_a_dormant_run(connect, tmp_path):
    async with connect() as client, parl.connect(data_dir=tmp_path) as other:
        run = await client.submit(plan=PAY)
        await all_dormant(client)
        await (await other.get(run.request_id)).approve(1)
        assert (await run.result()).answer == 5


async def test_a_run_that_is_resumed_alone_drops_its_snapshot(app, connect, tmp_path):
    async with connect() as client:
        await client.submit(plan="1. pay(1)\n2. pay(2) after $1", request_id="r")
        await all_dormant(client)
    async with open_client(app, {"data_dir": tmp_path}) as client:
        await (await client.get("r")).approve(1)
        await all_dormant(client)
    async with connect() as client:
        await (run := await client.get("r")).approve(2)
        assert (await run.result()).answer == 2


async def test_a_snapshot_that_the_disk_refuses_is_stored_later(connect, select, monkeypatch):
    async with connect() as client:
        run, run_log = await client.submit(plan=PAY), client.transport.engine.run_log

        async def refuse(*arguments):
            raise Unwritable("the disk is full")

        with monkeypatch.context() as patch:
            patch.setattr(run_log, "append", refuse)
            await until(lambda: host_of(client).dormant.entries)
            assert (await run.status()).status == "WAITING"
        await until(lambda: select("SELECT run FROM dormant"))
        await run.approve(1)
        assert (await run.result()).answer == 5


async def test_a_client_keeps_only_the_name_of_a_run_that_has_no_handle(connect):
    async with connect() as client:
        id = (await client.submit(plan=PAY)).request_id
        gc.collect()
        assert not client.transport.replies.runs
        await all_dormant(client)
        await client._close(cancel=True)  # As after Ctrl-C.
        assert (await (await client.get(id)).result()).status == "CANCELLED"
        assert not client.transport.replies.unfinished()


async def test_a_task_that_only_awaits_a_run_is_not_collected(connect):
    answers = []

    async def wait_for_answer(client):
        run = await client.submit(plan=PAY, request_id="r")
        answers.append((await run.result()).answer)

    async with connect() as client:
        task = weakref.ref(asyncio.create_task(wait_for_answer(client)))
        await all_dormant(client)
        gc.collect()
        assert task() is not None
        await (await client.get("r")).approve(1)
        assert await until(lambda: answers) == [5]


@pytest.mark.parametrize(
    ("asked", "acts", "status", "writes"),
    [
        ({"agent": "late_payer"}, [parl.Run.cancel], "CANCELLED", []),
        ({"plan": "1. late_payer()"}, [parl.Run.cancel], "CANCELLED", []),
        ({"plan": PAY}, [lambda run: run.approve(1)], "SUCCESS", [5]),
        ({"plan": PAY}, [lambda run: run.approve(1), parl.Run.cancel], "CANCELLED", []),
    ],
    ids=["cancel", "parent", "approval", "both"],
)
async def test_what_came_while_a_dormant_run_had_no_owner_goes_before_its_timer(
    connect, tmp_path, monkeypatch, paid, asked, acts, status, writes
):
    async def slow_runs_of(*arguments, runs_of=RunLog.runs_of):
        await asyncio.sleep(0.2)  # As if there were many runs to replay.
        return await runs_of(*arguments)

    async with connect(approval_timeout_ms=100_000) as client:
        await client.submit(**asked, request_id="r")
        await all_dormant(client, 2 if asked.get("plan") == "1. late_payer()" else 1)
    async with parl.connect(data_dir=tmp_path) as other:
        for act in acts:
            await act(await other.get("r"))
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + 200 * 10**9)
    monkeypatch.setattr(RunLog, "runs_of", slow_runs_of)
    async with connect() as client:
        outcome = await (await client.get("r")).result()
    assert (outcome.status, paid) == (status, writes)
