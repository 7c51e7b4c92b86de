"""An embedded client that has begun to close."""

import asyncio

import pytest

import parl
from parl_executor.executor import Executor
from tests.harness.waiting import PATIENCE_S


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


@pytest.mark.parametrize("request_id", [None, "named"])
async def test_ctrl_c_cancels_a_run_whose_submit_is_not_yet_committed(app, tmp_path, request_id):
    app.add(lambda: 1, name="pay", idempotent=False, approval=True)
    async with parl.connect(app, data_dir=tmp_path) as client, asyncio.timeout(PATIENCE_S):
        submitting = asyncio.create_task(client.submit(plan="1. pay()", request_id=request_id))
        await asyncio.sleep(0)
        submitting.cancel()
        await client._close(cancel=True)  # As after Ctrl-C.
        assert [run.status for run in await client.runs()] == ["CANCELLED"]
