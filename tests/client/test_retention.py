"""Retention bounds the embedded journal."""

import sqlite3
from contextlib import closing

import pytest

import parl
from tests.harness.waiting import reaches, until


async def test_an_ended_run_leaves_nothing_and_an_unfinished_one_stays(app, tmp_path):
    sent = []

    @app.tool(idempotent=False)
    async def email(to: str):
        sent.append(to)

    @app.tool(idempotent=False, approval=True)
    async def pay(): ...

    def kept():
        with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
            query = "SELECT run FROM runs UNION SELECT run FROM log UNION SELECT key FROM store"
            of_no_run = ("parl:pool:all", "parl:stats:")
            return [name for (name,) in db.execute(query) if not name.startswith(of_no_run)]

    # A ledger entry is kept for the sum of these two.
    brief = {"retention_ms": 200, "business_timeout_ms": 5000}
    async with parl.connect(app, data_dir=tmp_path, **brief) as client:
        parked = await client.submit(plan="1. pay()", request_id="parked")
        await reaches(parked, 1, "WAITING")
        await client.run(plan='1. email("ann")', request_id="mail")
        await until(lambda: kept() == ["default/parked"])
        with pytest.raises(parl.UnknownRun):
            await client.get("mail")
        await client.run(plan='1. email("bob")', request_id="mail")
        await parked.approve(1)
        assert (await parked.result()).status == "SUCCESS"
    assert sent == ["ann", "bob"]
