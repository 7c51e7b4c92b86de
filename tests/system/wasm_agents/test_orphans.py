"""A child that ends while its parent has no owner, in a data folder."""

import asyncio

import pytest

import parl
from parl.connecting import open_client
from tests.guest.rust import rust_probe
from tests.harness.hosts import EmbeddedHost
from tests.harness.waiting import until
from tests.system.wasm_agents.intents import call, child, script


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("closing", [False, True])
async def test_it_is_not_run_again_once_its_outcome_has_expired(tmp_path, closing, cancelled):
    host, app, calls, gate = EmbeddedHost(tmp_path), parl.App("shop"), [], asyncio.Event()

    @app.tool(idempotent=False)
    async def charge():
        calls.append("charge")

    @app.tool(idempotent=False, approval=True)
    async def refund():
        calls.append("refund")
        await gate.wait()

    async with host.serve(app) as client:
        await client.deploy("probe", rust_probe(), version="1")
        intent = child(script(call("charge"), call("refund")))
        await client.submit(agent="probe", intent=intent, request_id="parent")
        (inner,) = await until(lambda: client.runs(status="WAITING"))

    async with open_client(app, host.settings) as client:  # It leaves the parent alone.
        run = await client.get(inner.request_id)
        await run.approve(2)
        await until(lambda: "refund" in calls)
        if closing:  # It needs no other turn, so it ends as the process drains its writes.
            await run.cancel()
            asyncio.get_running_loop().call_later(0.2, gate.set)
        else:
            gate.set()
            await run.result()

    if cancelled:
        async with host.operate() as client:
            await (await client.get("parent")).cancel()

    async with open_client(app, host.settings | {"retention_ms": 1}) as client:
        run = await client.get("parent")
        waiting = asyncio.create_task(run.result())

        async def has_ended_or_begun_again():
            return waiting.done() or await client.runs(status="WAITING")

        await until(has_ended_or_begun_again)
        assert await client.runs(status="WAITING") == []
        status = "CANCELLED" if cancelled else "FAILED" if closing else "SUCCESS"
        assert (await waiting).status == status
    assert calls == ["charge", "refund"]
