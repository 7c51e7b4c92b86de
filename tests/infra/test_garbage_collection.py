import asyncio
import gc
import weakref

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
