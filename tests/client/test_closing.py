"""An embedded client that has begun to close."""

import pytest

import parl
from parl_executor.executor import Executor


async def test_it_takes_no_run_once_its_engine_has_stopped(app, tmp_path, monkeypatch):
    close, refusals = Executor.close, []

    async def submit_first(executor):
        with pytest.raises(parl.ParlError, match="closed") as refusal:
            await client.submit(plan="1. finish(1)", request_id="late")
        refusals.append(refusal)
        await close(executor)

    monkeypatch.setattr(Executor, "close", submit_first)
    async with parl.connect(app, data_dir=tmp_path) as client:
        pass
    assert len(refusals) == 1
