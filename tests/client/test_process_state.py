"""PARL leaves alone what belongs to the program that uses it."""

import gc

import parl


async def test_an_embedded_engine_keeps_the_garbage_collectors_thresholds():
    before = gc.get_threshold()
    gc.set_threshold(700)
    try:
        async with parl.connect(parl.App("none"), data_dir=":memory:"):
            assert gc.get_threshold() == (700, *before[1:])
    finally:
        gc.set_threshold(*before)
