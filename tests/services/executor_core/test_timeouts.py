"""Time-outs that share a timer."""

import asyncio

from parl_executor.calls.attempts import failure_of
from parl_executor.calls.timeouts import run_with_timeout
from parl_schemas.records import Failure


async def test_each_expires_in_its_turn_though_the_timer_was_set_for_another():
    async def stuck(name, timeout_ms):
        failure, _ = failure_of(
            await run_with_timeout(asyncio.Event().wait, timeout_ms, "t"), timeout_ms
        )
        assert (failure, asyncio.current_task().cancelling()) == (Failure.TIMEOUT, 0)
        ended.append(name)

    ended = []
    await run_with_timeout(lambda: asyncio.sleep(0), 30, "t")
    patient = asyncio.create_task(stuck("patient", 600_000))
    first = asyncio.create_task(stuck("first", 30))
    await asyncio.sleep(0.01)
    await asyncio.gather(first, stuck("second", 30))
    await stuck("after the timer had stopped", 30)
    patient.cancel()
    await asyncio.wait([patient])
    assert ended == ["first", "second", "after the timer had stopped"]
    assert patient.cancelled()


async def test_a_task_whose_attempt_ended_in_time_is_left_alone():
    async def at_once():
        return "done"

    assert await run_with_timeout(at_once, 5, "t") == "done"
    await asyncio.sleep(0.02)
    assert asyncio.current_task().cancelling() == 0
