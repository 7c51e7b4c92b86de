"""Scheduled agents: one run a tick, whoever serves the app."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import parl
from parl.scheduler import Scheduler, scheduled
from parl_infra.tasks import now_ms
from tests.harness.hosts import embedded_only
from tests.harness.waiting import until

HOUR = 3_600_000
START = 4_102_444_800_000 + HOUR // 2  # 2100-01-01T00:30Z, which no process's own clock reaches.


@pytest.fixture
def hourly(app, shop):
    """Gives a scheduler of an agent that does not schedule itself, so the test keeps the time."""

    @app.agent(name=app.name)
    async def report(context: parl.Context):
        shop.calls.append(context.request_id.partition("@")[2])
        await shop.gate("report")

    version = app.tools()[-1].version

    def scheduler(client, schedule="0 * * * *"):
        return Scheduler(client, app.name, version.model_copy(update={"schedule": schedule}))

    return scheduler


async def test_racing_missed_and_overlapping_ticks(host, app, shop, hourly):
    async def at(hours, schedulers):
        await asyncio.gather(*(each.catch_up(START + hours * HOUR) for each in schedulers))

    async def ended(time):
        return await (await client.get(f"{app.name}@2100-01-{time}:00:00Z")).result()

    async with host.serve(app) as client:
        three = [hourly(client) for _ in range(3)]
        for hours in (0, 1, 1, 2):  # The second tick comes while the first one's run is going.
            await at(hours, three)
        shop.gates["report"].set()
        await ended("01T01")
        await at(2, three)
        await at(30, [hourly(client), hourly(client)])  # After a downtime.
        await ended("02T06")
        changed = [hourly(client, "0 */5 * * *")]
        for hours in (40, 44):
            await at(hours, changed)
        await ended("02T20")
    assert set(shop.calls) == {f"2100-01-{time}:00:00Z" for time in ("01T01", "02T06", "02T20")}


@embedded_only
async def test_a_changed_schedule_catches_up_though_it_has_not_yet_run(host, app, shop, hourly):
    shop.gates["report"].set()
    async with host.serve(app) as client:
        await hourly(client).catch_up(START)
        await hourly(client, "0 5 * * *").catch_up(START + 2 * HOUR)
        await hourly(client, "0 5 * * *").catch_up(START + 6 * HOUR)  # After a downtime.
        await until(lambda: shop.calls == ["2100-01-01T05:00:00Z"])


@embedded_only
async def test_a_tick_whose_process_died_before_submitting_it_is_run_by_another(
    host, app, shop, hourly
):
    async def die(state):
        raise parl.Unreachable

    shop.gates["report"].set()
    async with host.serve(app) as client:
        first = hourly(client)
        await first.catch_up(START)
        first._submit = die
        with pytest.raises(parl.Unreachable):
            await first.catch_up(START + HOUR)
        await hourly(client).catch_up(START + HOUR)
        await until(lambda: shop.calls == ["2100-01-01T01:00:00Z"])


@embedded_only
async def test_open_clients_keep_the_schedule_and_a_script_does_not(host, app, shop):
    @app.agent(schedule="every 1s")
    async def tick():
        await shop.charge(parl.now().timestamp() // 1)

    assert list(scheduled(app)) == ["tick"]
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(host.serve(app)) for _ in range(3)]
        await until(lambda: len(shop.calls) >= 2)
    async with host.operate() as client:
        ids = [run.request_id for run in await client.runs(agent="tick")]
    assert len(ids) >= len(shop.calls) >= 2 and len(clients) == 3

    later = now_ms() + 1100
    await until(lambda: now_ms() > later)
    await asyncio.to_thread(app.run, plan="1. finish(1)", **host.settings)
    async with host.operate() as client:
        assert len(await client.runs(agent="tick")) == len(ids)
