"""What an embedded engine does to its program's garbage collector."""

import gc

import pytest

import parl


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
