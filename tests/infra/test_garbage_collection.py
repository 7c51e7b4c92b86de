import asyncio
import gc
import subprocess
import sys
import weakref

import pytest

from parl_infra import garbage_collection
from tests.harness.waiting import until


async def test_a_quiet_service_still_collects_its_cycles(monkeypatch):
    class Cycle:
        pass

    monkeypatch.setattr(garbage_collection, "_COLLECT_EVERY_S", 0.01)
    before = gc.get_threshold()
    gc.set_threshold(10**9)  # So that nothing else collects the cycle.
    collector = asyncio.create_task(garbage_collection.collect_periodically())
    try:
        cycle = Cycle()
        cycle.itself, left = cycle, weakref.ref(cycle)
        del cycle
        await until(lambda: left() is None)
    finally:
        collector.cancel()
        gc.set_threshold(*before)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_pause_leaves_the_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(KeyError), garbage_collection.paused:
            assert not gc.isenabled()
            raise KeyError
        assert gc.isenabled() is enabled
    finally:
        gc.enable()


def test_a_process_that_is_forked_during_a_pause_has_its_collector():
    program = """
import gc, os
from parl_infra.garbage_collection import paused
with paused:
    if not os.fork():
        os._exit(gc.isenabled())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
