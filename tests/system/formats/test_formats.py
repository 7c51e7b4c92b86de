"""What each format version stored is put back on real servers, and its runs go on from there."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import parl
from parl_schemas import codec
from parl_schemas.messages import DeadLetter
from tests.harness import tools
from tests.system.formats import samples

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("v*")), ids=lambda folder: folder.name
)


async def _whole_plan():
    yield samples.FIRST_HALF + samples.SECOND_HALF


async def check_runs(client, directory, approve):
    if not approve:  # Resuming it has delivered the approval.
        await (await client.get("parked")).result()
    assert {run.request_id: run.status for run in await client.runs()} == {
        "done": "SUCCESS",
        "cancelled": "CANCELLED",
        "parked": "WAITING" if approve else "SUCCESS",
        "streaming": "RUNNING",
        "agent": "WAITING",
    }
    done = await client.run("Write to Ann", request_id="done")
    assert (done.answer, done.steps[1].output, done.usage.model_calls) == ("Sent.", "email ann", 2)
    assert (await client.run(plan=_whole_plan(), request_id="streaming")).answer == ["read a", "b"]
    parked = await client.get("parked")
    if approve:
        await parked.approve(3)
    assert (await parked.result()).answer == [samples.BIG, "email bob", "pay 5"]
    agent = await client.get("agent")
    await agent.approve(2)
    assert (await agent.result()).answer[::2] == ["email cy", "pay 7"]
    writes = [call for call in tools.noted(directory) if not call.startswith(("read", "big"))]
    assert writes == ["pay 5", "pay 7"]


async def test_the_journal(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.restore_sqlite(folder, tmp_path)
    async with parl.connect(tools.app, data_dir=tmp_path, **samples.LASTING) as client:
        await check_runs(client, tmp_path, approve=False)  # That is in the journal's mail.


def test_a_journal_from_a_later_release_is_refused(folder, tmp_path):
    path = samples.restore_sqlite(folder, tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 1000")
    with pytest.raises(parl.ParlError, match="newer"):
        tools.app.run(plan="1. finish(1)", data_dir=tmp_path)


async def test_kafka_and_redis(folder, fleet):
    fleet.settings |= samples.fleet_settings(folder)
    await samples.restore_fleet(folder, fleet.settings)
    await fleet.serve(*samples.SERVICES, app=samples.APP)
    async with fleet.connect() as client:
        await check_runs(client, fleet.directory, approve=True)


def test_every_record_reads_back_whole(folder):
    readers = {
        "runs": codec.read_run_record,
        "catalog": codec.read_catalog_record,
        "outcomes": codec.read_outcome,
        "events": codec.read_reply,
        "plan-requests": codec.read_plan_request,
        "tool": codec.read_call,
        "turns": codec.read_turn,
        "dead": DeadLetter.model_validate_json,
    }
    seen = set()
    for row in samples.load(folder / "kafka.jsonl.gz"):
        kind = row["topic"].split(".")[1]
        if kind != "changelog" and row["value"] != "not a record":
            record = readers[kind](row["value"].encode())
            assert readers[kind](codec.encode(record)) == record
            seen.add(kind)
    assert seen == readers.keys()
