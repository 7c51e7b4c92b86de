"""The embedded engine's file, when its disk is full and when its process is busy."""

import asyncio

import pytest

from parl_infra.sqlite.database import Database, Mode, Unwritable
from parl_infra.sqlite.deliveries import Deliveries
from parl_infra.sqlite.store import SqliteStore
from parl_infra.tasks import cancel
from parl_schemas.messages import Notice
from tests.harness.waiting import PATIENCE_S


@pytest.fixture
async def database(tmp_path):
    database = Database(tmp_path, "FULL")
    yield database
    await database.close()


async def test_a_notice_that_a_full_disk_refused_is_committed_with_the_next_write(database):
    deliveries = Deliveries(database, 60_000)
    await deliveries.open()
    await database.select("PRAGMA max_page_count = 1")
    deliveries.add("hook", Notice(request_id="r", id="a", kind="failed", at=1, error="x" * 9000))
    with pytest.raises(Unwritable):
        await database.run(lambda db: None, Mode.WRITE)
    assert await database.select("SELECT id FROM deliveries") == []

    await database.select("PRAGMA max_page_count = 1000")
    await SqliteStore(database).put("later", b"", 1000)
    assert await database.select("SELECT id FROM deliveries") == [("a",)]


async def test_writes_are_committed_beside_an_event_loop_that_is_never_idle(database):
    async def spin():
        while True:
            sum(range(100_000))
            await asyncio.sleep(0)

    store, spinning = SqliteStore(database), asyncio.create_task(spin())
    try:
        async with asyncio.timeout(PATIENCE_S):
            swaps = await asyncio.gather(
                *(store.swap(str(n), None, b"v", 1000) for n in range(3000))
            )
    finally:
        await cancel(spinning)
    assert [swap.value for swap in swaps] == [b"v"] * 3000
