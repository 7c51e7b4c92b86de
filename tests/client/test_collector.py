"""What an embedded engine does to its program's garbage collector."""

import gc
import weakref

import pytest

import parl
from parl_infra import garbage_collection
from tests.harness.waiting import until


@pytest.mark.parametrize(("own", "meanwhile"), [(700, 50_000), (1234, 1234), (0, 0)])
async def test_the_default_threshold_is_raised_while_it_runs(own, meanwhile, tmp_path):
    before = gc.get_threshold()
    gc.set_threshold(own)
    try:
        async with parl.connect(parl.App("none"), data_dir=tmp_path):
            assert gc.get_threshold()[0] == meanwhile
        assert gc.get_threshold() == (own, *before[1:])
    finally:
        gc.set_threshold(*before)


async def test_a_quiet_engine_still_collects_its_cycles(monkeypatch):
    class Cycle:
        pass

    monkeypatch.setattr(garbage_collection, "_TIDY_S", 0.01)
    before = gc.get_threshold()
    gc.set_threshold(700)
    try:
        async with parl.connect(parl.App("none"), data_dir=":memory:"):
            gc.set_threshold(10**9)  # So that nothing else collects it.
            cycle = Cycle()
            cycle.itself, left = cycle, weakref.ref(cycle)
            del cycle
            await until(lambda: left() is None)
    finally:
        gc.set_threshold(*before)
