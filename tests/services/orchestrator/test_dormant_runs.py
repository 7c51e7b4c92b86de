"""Runs that only wait are kept as compressed snapshots, with one timer for them all."""

import asyncio
from secrets import token_hex

from parl_core import snapshots
from parl_core.machine import Run
from parl_core.snapshots import dormant
from parl_infra.kafka.cluster import Cluster
from parl_infra.tasks import now_ms
from parl_orchestrator.dormant_runs import DormantRuns
from parl_schemas.settings import Settings
from tests.harness.tools import noted
from tests.harness.waiting import reaches, until
from tests.services.orchestrator.test_changelog import checkpointed, cut_the_log


def snapshot(timer_at):
    run = Run("r", "default", 0, 0, 0)
    run.deadlines.host_timer_at = timer_at
    return snapshots.encode_dormant(run)


async def test_timers_fire_in_order_and_not_for_a_run_that_has_woken():
    fired, now, clock = [], now_ms(), asyncio.get_running_loop().time()
    runs = DormantRuns(lambda key, at: fired.append((key, at)))
    runs.add("late", snapshot(1), clock + 3600)
    runs.inherit((f"{n}", snapshot(now - 10_000 + n)) for n in range(1200))
    runs.add("next", snapshot(2), clock + 0.01)
    runs.pop("0")
    runs.pop("1")
    runs.add("1", snapshot(3), clock + 0.02)
    await until(lambda: len(fired) == 1200)
    assert fired == [(f"{n}", now - 10_000 + n) for n in range(2, 1200)] + [("next", 2), ("1", 3)]
    runs.stop_timer()


async def test_runs_that_have_woken_leave_nothing_behind():
    runs, due = DormantRuns(None), asyncio.get_running_loop().time() + 3600
    for n in range(100):
        runs.add(f"{n}", snapshot(1), due + n)
    for n in range(100):
        runs.pop(f"{n}")
    assert (runs._heap, runs.activities.total()) == ([], 0)
    runs.stop_timer()


async def test_another_orchestrator_takes_over_dormant_runs(fleet):
    fleet.settings |= {"partitions": 1, "app": "tests.harness.tools:app"}
    first, _ = await fleet.serve("orchestrator", "executor-python")
    cluster = Cluster(Settings(**fleet.settings))

    async def stored():
        batches = cluster.read(fleet.topics.changelog, 0)
        latest = {one.key: one.value async for batch in batches for one in batch}
        kept = [key for key, value in latest.items() if value and b"/default/" in key]
        return {key.decode().partition("/")[2]: latest[key] for key in kept}

    async with fleet.connect() as client:
        approved = await client.submit(plan="1. pay(1)")
        await reaches(approved, 1, "WAITING")
        in_parts = {"noise": token_hex(520_000)}
        cancelled = await client.submit(plan="1. pay(2)", context=in_parts)
        async with fleet.connect(approval_timeout_ms=3000) as hurried:
            expired = await client.get((await hurried.submit(plan="1. pay(3)")).request_id)
        await cut_the_log(fleet, await checkpointed(fleet))
        first.kill()
        before, sent = await stored(), await fleet.values(fleet.topics.events, approved.request_id)
        assert before[f"default/{approved.request_id}"].startswith(dormant.PREFIX)
        assert any(name.startswith("#part/") for name in before)
        await fleet.serve("orchestrator")

        async def events_are_sent_again():
            return await fleet.values(fleet.topics.events, approved.request_id) != sent

        await until(events_are_sent_again)
        assert "approval_timeout_ms" in (await expired.result()).error
        await approved.approve(1)
        await cancelled.cancel()
        assert (await approved.result()).answer == "pay 1"
        assert (await cancelled.result()).status == "CANCELLED"

        async def none_is_stored():
            return not await stored()

        await until(none_is_stored)
    assert noted(fleet.directory) == ["pay 1"]
