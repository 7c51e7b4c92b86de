"""Live runs of an app's agent, while its code is changed and its processes come and go."""

from contextlib import asynccontextmanager

import parl
from tests.harness.hosts import workers
from tests.harness.waiting import until
from tests.system.app_agents.shop import shop_on, waits


def version(name, calls, amount=5, audits=False, agent="order"):
    app = parl.App(name)
    shop = shop_on(app, calls)
    if audits:

        @app.tool(idempotent=True)
        async def audit():
            calls.append("audit")

    @app.agent(name=agent)
    async def order():
        if audits:
            await audit()
        await shop.charge(amount)
        await parl.receive("go")
        return (await shop.charge(1)).amount

    return app


@asynccontextmanager
async def deployed(host, app):
    """Unlike `host.serve`, it leaves the app in a fleet's catalog, as a deploy does."""
    if host.name == "embedded":
        async with host.serve(app) as client:
            yield client
    else:
        settings = host.settings | {"unserved_timeout_ms": 1000}
        async with workers(app, settings, retire=False), parl.connect(**settings) as client:
            yield client


async def blocked(run):
    return await until(lambda: _error(run))


async def _error(run):
    view = await run.status()
    return view.status == "WAITING" and view.error


async def test_runs_wait_out_code_that_does_not_fit_and_go_on_with_code_that_does(host, app):
    calls, ids = [], [f"{app.name}-{number}" for number in range(2)]
    async with deployed(host, version(app.name, calls)) as client:
        for id in ids:
            await waits(await client.submit(agent="order", request_id=id))

    async with deployed(host, version(app.name, calls, agent="renamed")) as client:
        run = await client.get(ids[0])
        await run.send("go")
        if host.name == "embedded":  # A fleet takes the orchestrator's unserved_timeout_ms.
            assert "has the agent order" in await blocked(run)

    wrong, right = version(app.name, calls, amount=6), version(app.name, calls, audits=True)
    async with deployed(host, wrong) as client:
        kept, cancelled = [await client.get(id) for id in ids]
        assert [(await cancelled.check(code)).fits for code in (wrong, right)] == [False, True]
        await cancelled.send("go")
        for run in (kept, cancelled):
            await until(lambda run=run: _differs(run))
        await cancelled.cancel()
        assert (await cancelled.result()).status == "CANCELLED"
        assert calls == ["charge 5", "charge 5", "refund 5"]

    async with host.serve(right) as client:
        run = await client.get(ids[0])
        assert (await run.result()).answer == "1" and calls[3:] == ["audit", "charge 1"]
        assert (await run.check(right)).fits and not (await run.check(wrong)).fits


async def _differs(run):
    return "asks for charge(amount=6), and not for step 1, charge(amount=5)" in str(
        await _error(run)
    )
