"""Partitions that somebody adds, and growing a fleet on purpose."""

import asyncio
from itertools import count

import pytest

from parl_infra.kafka.cluster import Cluster, partition_of
from parl_schemas.settings import Settings
from tests.cli.shell import Shell
from tests.harness.replica import ask
from tests.harness.waiting import reaches, until
from tests.system.secured.support import doctor

PLAN = "1. pay({0})\n2. confirm({0}) after $1"


@pytest.fixture
def paid(app):
    paid = []
    app.add(lambda order: paid.append(order), name="pay", idempotent=False)
    app.add(lambda: 1, name="stock", idempotent=True)
    app.add(lambda order: order, name="confirm", idempotent=False, approval=True)
    return paid


@pytest.fixture
def orchestrator(fleet):
    fleet.settings["partitions"] = 4
    return lambda: fleet.start("orchestrator", wait=False).ready()


async def submit_all(client, orders):
    return [await client.submit(plan=PLAN.format(n), request_id=f"order{n}") for n in orders]


async def park(client, orders):
    await asyncio.gather(*(reaches(run, 2, "WAITING") for run in await submit_all(client, orders)))


async def finish(client, orders):
    for run in (runs := await submit_all(client, orders)):
        await run.approve(2)
    assert [(await run.result()).answer for run in runs] == list(orders)


async def test_added_partitions_change_nothing(fleet, orchestrator, start, app, paid):
    first, executor = await orchestrator(), await start(fleet, app)
    async with fleet.connect() as client:
        await park(client, range(12))
    await Cluster(Settings(**fleet.settings)).add_partitions(8)
    await executor.stop()
    await asyncio.gather(orchestrator(), start(fleet, app))
    first.kill()
    async with fleet.connect() as client:
        await finish(client, range(12))

        # A producer of another kind goes by the topic's own count.
        name = next(f"raw{n}" for n in count() if partition_of(b"raw%d" % n, 8) > 3)
        submit = {"v": 1, "type": "submit", "request_id": name, "plan": "1. pay(12)"}
        await fleet.produce(fleet.topics.runs, name, submit)
        assert (await fleet.values(fleet.topics.outcomes, name))[0]["status"] == "SUCCESS"
    assert sorted(paid) == list(range(13))
    difference = f"the topic {fleet.topics.runs} has 8 partitions, and the fleet routes by 4"
    assert f"warn topics {difference}" in await doctor(**fleet.settings)


async def test_a_fleet_grows_with_its_live_runs(fleet, redis, orchestrator, start, app, paid):
    async def refusal(count):
        return await asyncio.to_thread(shell.parl("grow", count).error)

    first, executor = await orchestrator(), await start(fleet, app)
    with Shell(fleet.directory, **fleet.settings) as shell:
        async with fleet.connect() as client:  # It stays, as a gateway may.
            await park(client, range(24))
            await finish(client, range(12))
            uneven, busy = await asyncio.gather(refusal(6), refusal(8))
            assert "a larger multiple of 4" in uneven and "stop the fleet's services" in busy
            await executor.stop()
            first.kill()

            async def is_gone():
                cluster = Cluster(Settings(**fleet.settings))
                return await cluster.members(fleet.topics.orchestrators) == []

            await until(is_gone)
            assert "did not stop in good order" in await refusal(8)
            await asyncio.to_thread((await orchestrator()).stop)
            # While the fleet is stopped. Redis's loss, below, would put a first write in doubt.
            late = await client.submit(plan="1. stock()\n2. pay(24) after $1")
            await asyncio.to_thread(shell.parl("grow", 8).ends)

            # Names stay taken, though Redis forgets them.
            ask(redis, "DEL", *ask(redis, "KEYS", f"{fleet.topics.prefix}*"))
            await asyncio.gather(orchestrator(), start(fleet, app))
            assert (await late.result()).error is None
            await finish(client, range(12, 24))
            again = [await run.result() for run in await submit_all(client, range(12))]
            assert [outcome.answer for outcome in again] == list(range(12))
            moved = next(n for n in range(12, 24) if partition_of(b"order%d" % n, 8) > 3)
            assert (await (await client.get(f"order{moved}")).replay()).status().answer == moved
    assert sorted(paid) == list(range(25))
    ends = await Cluster(Settings(**fleet.settings)).end_offsets(fleet.topics.runs, list(range(8)))
    assert all(ends.values()) and "routes by" not in await doctor(**fleet.settings)
    assert len(await fleet.values(fleet.topics.outcomes, f"order{moved}")) == 1
