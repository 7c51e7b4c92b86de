"""Submits stay only so far ahead of the engine."""

import asyncio

import pytest

import parl
from parl.transports.backpressure import CONFIRM_EVERY, MAX_AHEAD, Backpressure
from tests.harness.waiting import until


async def _settled():
    for _ in range(5):
        await asyncio.sleep(0)


async def test_submits_go_on_in_order_as_the_engine_catches_up():
    answers = asyncio.Semaphore(0)
    backpressure = Backpressure(answers.acquire, max_waiting=2 * CONFIRM_EVERY)
    turns = [
        asyncio.create_task(backpressure.acquire()) for _ in range(MAX_AHEAD + 2 * CONFIRM_EVERY)
    ]
    await _settled()
    assert [turn.done() for turn in turns] == [True] * MAX_AHEAD + [False] * 2 * CONFIRM_EVERY
    with pytest.raises(parl.OverQuota, match="max_waiting_submits"):
        await backpressure.acquire()

    turns.pop(MAX_AHEAD).cancel()  # It takes nobody's place.
    answers.release()
    await _settled()
    assert [turn.done() for turn in turns] == [True] * (MAX_AHEAD + CONFIRM_EVERY) + [False] * (
        CONFIRM_EVERY - 1
    )
    for _ in range(5):
        answers.release()
    await asyncio.gather(*turns)


async def test_an_engine_that_has_failed_leaves_no_submit_waiting():
    async def fail():
        raise parl.ParlError("the client is closed")

    backpressure = Backpressure(fail, max_waiting=3 * MAX_AHEAD)
    await asyncio.gather(*(backpressure.acquire() for _ in range(3 * MAX_AHEAD)))


async def test_a_flood_is_refused_past_the_limit_and_the_rest_runs_once(host, app):
    ran = []

    @app.tool(idempotent=True)
    async def note(n: int):
        ran.append(n)

    async with host.serve(app, max_waiting_submits=200) as client:
        runs = (client.run(plan=f"1. note({n})") for n in range(MAX_AHEAD + 300))
        results = await asyncio.gather(*runs, return_exceptions=True)
        assert {outcome.status for outcome in results[:-100]} == {"SUCCESS"}
        assert {type(error) for error in results[-100:]} == {parl.OverQuota}
        assert sorted(ran) == list(range(MAX_AHEAD + 200))
        assert (await client.run(plan="1. note(0)")).status == "SUCCESS"


async def test_runs_that_only_wait_hold_no_submit_up(host, app):
    go = asyncio.Event()

    @app.tool(idempotent=True, timeout_ms=120_000)
    async def hold():
        await go.wait()

    # So long that only the engine's answers can let the submits through.
    async with host.serve(app, connect_timeout_ms=600_000) as client:
        runs = await asyncio.gather(
            *(client.submit(plan="1. hold()") for _ in range(2 * MAX_AHEAD))
        )
        go.set()
        assert {(await run.result()).status for run in runs} == {"SUCCESS"}


async def test_on_kafka_it_is_the_orchestrator_that_must_catch_up(fleet):
    async with fleet.connect(connect_timeout_ms=600_000) as client:
        submits = [
            asyncio.create_task(client.submit(plan="1. finish(1)")) for _ in range(MAX_AHEAD + 1)
        ]
        await until(lambda: all(submit.done() for submit in submits[:-1]))

        async def has_last_confirmation():  # No submit waits for those to be logged.
            records = await fleet.read(fleet.topics.runs)
            watches = sum(value["type"] == "watch" for _, value in records)
            return watches >= MAX_AHEAD // CONFIRM_EVERY

        await until(has_last_confirmation)
        assert len(await fleet.read(fleet.topics.runs)) == MAX_AHEAD + MAX_AHEAD // CONFIRM_EVERY
        assert not submits[-1].done()
        await fleet.serve("orchestrator")
        assert (await (await submits[-1]).result()).answer == 1
