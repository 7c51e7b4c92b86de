"""Redis goes back to an earlier state."""

import asyncio
import shutil
from contextlib import ExitStack

import pytest

from parl.stack import RedisServer
from tests.harness.fleet import Fleet
from tests.harness.patience import be_patient
from tests.harness.replica import ask, fall_behind, promote, replica_of
from tests.harness.waiting import reaches, until


@pytest.fixture(scope="module")
def world(kafka, tmp_path_factory):
    """A fleet whose Redis is its own, and is replaced from one test to the next."""
    folder = tmp_path_factory.mktemp("failovers")
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(folder / "redis"))
        fleet = stack.enter_context(Fleet(kafka.address, primary.address, folder))
        fleet.primary, fleet.stack = primary, stack
        fleet.settings["lease_ms"] = 1000
        fleet.start("orchestrator", session_timeout_ms=6000)
        yield fleet


def from_a_copy(world, folder):
    shutil.copytree(world.primary.directory, folder)

    def go_back():
        world.primary.kill()
        world.primary = world.stack.enter_context(RedisServer(folder, world.primary.port))

    return go_back


def to_a_replica(world, folder, demote=False):
    replica = world.stack.enter_context(replica_of(world.primary, folder))
    fall_behind(replica)

    def go_back():
        promote(replica, world.primary, demote)
        world.primary = replica

    return go_back


def to_a_replica_with_the_primary_demoted(world, folder):
    return to_a_replica(world, folder, demote=True)


def by_eviction(world, folder):
    def go_back():
        ask(world.primary, "CONFIG SET", "maxmemory-policy", "volatile-random", "maxmemory", 1)
        ask(world.primary, "CONFIG SET", "maxmemory", 0, "maxmemory-policy", "noeviction")

    return go_back


WAYS = [from_a_copy, to_a_replica, to_a_replica_with_the_primary_demoted, by_eviction]


@pytest.fixture
def paid(app):
    class Payments(list):
        may_end = asyncio.Event()

    @app.tool(idempotent=False, max_concurrency=5)
    async def pay(order: int):
        paid.append(order)
        await paid.may_end.wait()
        return order

    paid = Payments()
    return paid


@pytest.mark.parametrize("way", WAYS)
async def test_a_write_that_redis_has_forgotten_is_not_made_again(
    world, start, app, paid, way, tmp_path
):
    executor = await start(world, app)
    async with world.connect() as client:
        go_back = await asyncio.to_thread(way, world, tmp_path / "other")
        runs = [await client.submit(plan=f"1. pay({order})") for order in range(5)]
        await until(lambda: len(paid) == 5)
        await executor.kill()
        await asyncio.to_thread(go_back)
        await runs[0].cancel()  # It must not be told that its write was not made.
        assert (await runs[0].result()).steps[1].status == "UNKNOWN"
        paid.may_end.set()
        await start(world, app)
        assert {(await run.result()).steps[1].status for run in runs} == {"UNKNOWN"}
        assert (await client.run(plan="1. pay(5)")).answer == 5
    assert sorted(paid) == list(range(6))


@pytest.mark.parametrize("way", [from_a_copy, to_a_replica_with_the_primary_demoted])
async def test_an_executor_that_lives_through_it_leaves_no_write_in_doubt(
    world, start, app, paid, way, tmp_path, monkeypatch
):
    """Five are running and fifteen wait. One of those is taken back, which Redis forgets too."""
    be_patient(monkeypatch.setattr)
    await start(world, app)
    async with world.connect() as client:
        go_back = await asyncio.to_thread(way, world, tmp_path / "other")
        runs = [await client.submit(plan=f"1. pay({order})") for order in range(5)]
        await until(lambda: len(paid) == 5)
        runs += [await client.submit(plan=f"1. pay({order})") for order in range(5, 20)]
        await asyncio.gather(*(reaches(run, 1, "RUNNING") for run in runs))
        await runs[-1].cancel()
        assert (await runs.pop().result()).steps[1].status == "CANCELLED"
        await asyncio.to_thread(go_back)
        paid.may_end.set()
        outcomes = await asyncio.gather(*(run.result() for run in runs))
        assert [outcome.answer for outcome in outcomes] == list(range(19))
    assert sorted(paid) == list(range(19))
