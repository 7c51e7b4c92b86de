import asyncio
import gc
import threading
import time
from contextlib import closing

import pytest

from parl_executor_wasm.runner import OutOfTime, Runner


@pytest.fixture
def runner():
    with closing(Runner()) as runner:
        yield runner


def holding(seconds, times=1):
    """Returns the thread in which the work ended."""
    for _ in range(times):
        time.sleep(seconds)
        yield
    return threading.current_thread()


def at_once(seconds=0):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return threading.current_thread()
    yield


def endless():
    while True:
        yield


async def test_short_work_stays_on_the_event_loop_and_long_work_leaves_it(runner):
    assert await runner.run(at_once()) is threading.current_thread()
    assert await runner.run(holding(0.005, 2)) is not threading.current_thread()


async def test_work_that_stalls_the_event_loop_keeps_the_next_off_it(runner, monkeypatch):
    monkeypatch.setattr("parl_executor_wasm.runner.monotonic", time.thread_time)  # It never waits.
    await runner.run(at_once(0.1))
    assert await runner.run(at_once()) is not threading.current_thread()


async def test_only_time_on_the_processor_counts(runner):
    await runner.run(holding(0.02, 4), 30)
    with pytest.raises(OutOfTime):
        await runner.run(endless(), 30)


@pytest.mark.parametrize("off_loop", [False, True])
async def test_a_garbage_collection_is_not_charged_to_the_work_that_sets_it_off(runner, off_loop):
    class SlowToCollect:
        def __del__(self):
            list(at_once(0.04))

    def littering():
        litter = SlowToCollect()
        litter.cycle = litter
        del litter
        made = [[] for _ in range(2 * gc.get_threshold()[0])]
        yield
        return made

    gc.collect(0)  # So that the next collection comes after the litter is dropped.
    assert await runner.run(littering(), 30, off_loop=off_loop)


async def test_the_event_loop_gets_a_pass_in_the_middle_of_a_burst(runner):
    burst = [asyncio.create_task(runner.run(at_once(0.003))) for _ in range(20)]
    await asyncio.sleep(0)
    assert 0 < sum(task.done() for task in burst) < len(burst)
    burst.pop().cancel()
    await asyncio.gather(*burst)


async def test_a_closed_runner_takes_no_work(runner):
    runner.close()
    with pytest.raises(RuntimeError, match="closed"):
        await runner.run(endless(), 30)
