"""Two versions of an app at once, and two apps with a tool of one name."""

import asyncio
from types import SimpleNamespace
from uuid import uuid4

import pytest
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata

import parl
from parl_infra.kafka.assignor import EveryVersionAssignor
from tests.cli.shell import Shell
from tests.harness.waiting import reaches, until
from tests.system.secured.support import doctor


def bank(name, version, sent):
    app = parl.App(name)

    @app.tool(idempotent=False, approval=version > 1)
    async def wire(cents: int):
        sent.append(cents)
        return version

    return app


async def has_approval(client, wanted):
    async def agrees():
        return [tool.approval for tool in await client.tools()] == [wanted]

    await until(agrees)


async def test_the_catalog_follows_the_executors_that_are_alive(shared_fleet, start, app):
    sent = []
    old = await start(shared_fleet, bank(app.name, 1, sent))
    new = await start(shared_fleet, bank(app.name, 2, sent))
    await old.stop()
    old = await start(shared_fleet, bank(app.name, 1, sent))  # It restarts during the rollout.
    async with shared_fleet.connect() as client:
        for stop in (lambda: asyncio.sleep(0), old.stop):
            await stop()
            run = await client.submit(plan="1. wire(5)")
            await reaches(run, 1, "WAITING")
            await run.cancel()
        assert not sent

        await start(shared_fleet, bank(app.name, 1, sent))  # A rollback begins.
        await has_approval(client, True)
        await new.stop()
        await has_approval(client, False)
        assert (await client.run(plan="1. wire(7)")).answer == 1
    assert sent == [7]


def shop(name, version, made, idempotent):
    app = parl.App(name)

    async def old(order: int):
        made.append(order)
        return "old"

    async def new(order: int, express: bool = False):
        made.append(order)
        return "express" if express else "new"

    app.add(new if version > 1 else old, name="ship", idempotent=idempotent, retries=0)
    return app


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_call_reaches_a_version_that_takes_it(shared_fleet, start, app, idempotent):
    made = []
    await start(shared_fleet, shop(app.name, 1, made, idempotent))
    new = await start(shared_fleet, shop(app.name, 2, made, idempotent))
    async with shared_fleet.connect() as client:
        runs = (client.run(plan=f"1. ship({n}, express=True)") for n in range(40))
        found = {(o.answer, o.steps[1].attempts) for o in await asyncio.gather(*runs)}
        assert found == {("express", 1)} and sorted(made) == list(range(40))
        plain = await asyncio.gather(*(client.run(plan=f"1. ship({n})") for n in range(40)))
        assert {outcome.answer for outcome in plain} == {"old", "new"}
        wrong = await client.run(plan="1. ship(1)\n2. ship($1)")
        assert "wrong arguments" in wrong.error

        # Its only executor restarts, between a run's start and its call.
        go = asyncio.Event()

        async def plan():
            await go.wait()
            yield "1. ship(99, express=True)"

        run = await client.submit(plan=plan())
        await new.stop()
        go.set()
        await reaches(run, 1, "RUNNING")
        await start(shared_fleet, shop(app.name, 2, made, idempotent))
        assert (await run.result()).answer == "express"


def test_each_version_gets_a_partition_of_each_topic():
    topics = [f"t{number}" for number in range(7)]
    cluster = SimpleNamespace(partitions_for_topic=lambda topic: {0, 1, 2, 3})
    members = {
        f"parl-{version}-{uuid4()}": ConsumerProtocolMemberMetadata(0, topics, b"")
        for version in ["old"] * 9 + ["new"]
    }
    shares = EveryVersionAssignor.assign(cluster, members)
    given = [
        (m.split("-")[1], place) for m, share in shares.items() for place in share.partitions()
    ]
    assert sorted(place for _, place in given) == [(t, n) for t in topics for n in range(4)]
    assert len({(version, place.topic) for version, place in given}) == 2 * len(topics)


def reverter(name, **profile):
    app = parl.App(name)
    app.add(lambda: name, name="revert", idempotent=False, **profile)
    app.add(lambda: 1, name=f"ask_{name}", idempotent=False, approval=True)
    return app


async def test_a_clash_is_refused_until_the_other_app_is_retired(shared_fleet, start, tmp_path):
    first = await start(shared_fleet, reverter("first"))
    clash = "the apps second and first both have a tool or an agent named revert"
    with pytest.raises(parl.ConfigError, match=clash):
        await start(shared_fleet, reverter("second"))
    with Shell(tmp_path, **shared_fleet.settings) as shell:
        busy, unknown = shell.parl("retire", "first"), shell.parl("retire", "frist")
        assert "an executor of first is running" in await asyncio.to_thread(busy.error)
        assert "did you mean first" in await asyncio.to_thread(unknown.error)
        await first.stop()
        with pytest.raises(parl.ConfigError, match="run `parl retire first`"):
            await start(shared_fleet, reverter("second"))
        assert "run `parl retire first`" in await doctor(**shared_fleet.settings)
        await asyncio.to_thread(shell.parl("retire", "first").ends)
    await start(shared_fleet, reverter("second"))
    async with shared_fleet.connect() as client:
        assert {tool.name for tool in await client.tools()} == {"revert", "ask_second"}
        assert (await client.run(plan="1. revert()")).answer == "second"


async def test_of_two_apps_that_start_together_with_a_clash_one_at_most_serves(shared_fleet, start):
    starting = (start(shared_fleet, reverter(name)) for name in ("left", "right"))
    ends = await asyncio.gather(*starting, return_exceptions=True)
    refused = [end for end in ends if isinstance(end, parl.ConfigError)]
    async with shared_fleet.connect() as client:
        assert refused and len(await client.tools()) == 2 * (2 - len(refused))


async def test_a_tool_moves_to_another_app_under_a_live_run(shared_fleet, start):
    old = await start(shared_fleet, reverter("home"))
    async with shared_fleet.connect() as client:
        run = await client.submit(plan="1. ask_home()\n2. revert() after $1")
        await reaches(run, 1, "WAITING")
        await start(shared_fleet, reverter("away", moved_from="home"))
        await old.stop()
        old = await start(shared_fleet, reverter("home"))  # A restart does not take it back.
        assert (await client.run(plan="1. revert()")).answer == "away"
        await old.stop()
        without = parl.App("home")
        without.add(lambda: 1, name="ask_home", idempotent=False, approval=True)
        await start(shared_fleet, without)
        await run.approve(1)
        assert (await run.result()).answer == "away"


async def test_a_stopping_executor_hands_over_at_once_and_finishes_its_write(
    shared_fleet, start, app
):
    began, may_end = [], asyncio.Event()

    @app.tool(idempotent=False)
    async def slow():
        began.append(1)
        await may_end.wait()
        return "made"

    app.add(lambda n: n, name="quick", idempotent=False, max_concurrency=2)
    leaving = await start(shared_fleet, app, drain_timeout_ms=60_000, lease_ms=60_000)
    async with shared_fleet.connect() as client:
        assert (await client.run(plan="1. quick(1)")).answer == 1  # It now leases the places.
        run = await client.submit(plan="1. slow()")
        await until(lambda: began)
        stopping = asyncio.create_task(leaving.stop())
        await start(shared_fleet, app)
        quick = await asyncio.gather(*(client.run(plan=f"1. quick({n})") for n in range(20)))
        assert [outcome.answer for outcome in quick] == list(range(20)) and not stopping.done()
        may_end.set()
        assert (await run.result()).answer == "made"
        await stopping
    assert began == [1]
