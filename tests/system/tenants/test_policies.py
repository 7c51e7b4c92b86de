"""Tenants' tool lists and quotas, below the gateway. The model is scripted."""

import asyncio
import json
from collections import Counter

import pytest

import parl
from parl_infra import quotas
from parl_schemas.records import Submit
from parl_schemas.settings import load_settings
from tests.guest.rust import rust_probe
from tests.harness.tenants import TENANTS
from tests.harness.waiting import reaches, until
from tests.system.wasm_agents.intents import call, child, do, script

PARKED = "1. pay()"


@pytest.fixture
def calls(app):
    calls = []

    @app.tool(idempotent=True)
    async def peek():
        calls.append("peek")
        return 1

    @app.tool(idempotent=False)
    async def erase():
        calls.append("erase")
        return 2

    @app.tool(idempotent=False, approval=True)
    async def pay():
        calls.append("pay")

    return calls


async def test_a_tenant_sees_and_calls_only_its_tools(host, app, calls, model):
    async def streamed():
        yield "1. erase()\n"

    model.scripts += ["1. erase()", "1. peek()\n2. finish($1)"]
    async with host.serve(app, tenants=TENANTS, **model.settings) as client:
        assert (await client.run("Go", tenant="narrow")).answer == 1
        for request in (
            {"plan": "1. erase()"},
            {"plan": streamed()},
            {"plan": "1. erase()", "tools": ["erase"]},
        ):
            outcome = await client.run(tenant="narrow", **request)
            assert "no tool named erase" in outcome.error
        nested = await client.run(plan="1. finish([erase()])", tenant="narrow")
        assert "only tools, len and optional" in nested.error
        assert "no tool named peek" in (await client.run(plan="1. peek()", tenant="idle")).error
        # A hint would tell it which tools the others have.
        assert "erase" not in (await client.run(plan="1. erasd()", tenant="narrow")).error
        assert [tool.name for tool in await client.tools(tenant="narrow")] == ["peek"]
        assert calls == ["peek"]
        assert (await client.run(plan="1. erase()", tenant="other")).status == "SUCCESS"
    assert "peek" in json.dumps(model.requests[0]) and "erase" not in json.dumps(model.requests[0])


async def test_unfinished_runs_are_limited_across_clients(host, app, calls):
    async with (
        host.serve(app, tenants=TENANTS) as one,
        host.serve(app, tenants=TENANTS) if host.name == "embedded" else host.operate() as two,
    ):
        tries = [client.submit(plan=PARKED, tenant="few") for client in (one, two) * 4]
        results = await asyncio.gather(*tries, return_exceptions=True)
        runs = [run for run in results if isinstance(run, parl.Run)]
        refusals = {str(error) for error in results if isinstance(error, parl.OverQuota)}
        assert (len(runs), refusals) == (2, {"the tenant few has 2 unfinished runs (max_runs)"})
        again = await one.submit(plan=PARKED, tenant="few", request_id=runs[0].request_id)
        assert (await one.run(plan="1. peek()", tenant="other")).status == "SUCCESS"
        await again.cancel()
        await again.result()
        for _ in range(5):  # A place is free by the time that its run is answered.
            assert (await one.run(plan="1. peek()", tenant="few")).status == "SUCCESS"
        await runs[1].cancel()
        await runs[1].result()


async def test_a_flood_of_submits_is_refused_over_a_few_connections(shared_fleet):
    async with shared_fleet.connect() as client:
        asks = [Submit(request_id=f"flood{n}", tenant="flooding", plan=PARKED) for n in range(2500)]
        verdicts = await asyncio.gather(*map(client.transport.admit, asks), return_exceptions=True)
        pool = client.transport.registry.store.client.connection_pool
        assert len(pool._available_connections) + len(pool._in_use_connections) < 8
    assert Counter(map(type, verdicts)) == {type(None): 3, parl.OverQuota: 2497}


async def test_a_flood_on_one_journal_takes_just_the_places_that_there_are(app, calls, tmp_path):
    async with parl.connect(app, data_dir=tmp_path, tenants={"*": {"max_runs": 3}}) as client:
        asks = [client.submit(plan=PARKED, tenant=f"t{n % 2}") for n in range(400)]
        verdicts = await asyncio.gather(*asks, return_exceptions=True)
    assert Counter(map(type, verdicts)) == {parl.Run: 6, parl.OverQuota: 394}


async def test_the_place_of_a_client_that_died_lapses(host, app, calls, monkeypatch):
    async def admitted():
        try:
            return await client.submit(plan=PARKED, tenant="lapsed")
        except parl.OverQuota:
            return None

    async with host.serve(app, tenants=TENANTS) as client:
        await client.transport.admit(Submit(request_id="never-sent", tenant="lapsed", plan=PARKED))
        assert await admitted() is None
        with monkeypatch.context() as patch:
            patch.setattr(quotas, "UNCLAIMED_MS", 1)
            run = await until(admitted)
        await reaches(run, 1, "WAITING")
        assert await admitted() is None
        await run.cancel()
        await run.result()


async def test_the_rate_is_limited_but_a_resubmission_is_free(host, app, calls):
    async with host.serve(app, tenants=TENANTS) as client:
        first = await client.run(plan="1. peek()", tenant="slow", request_id="first")
        with pytest.raises(parl.OverQuota, match="max_runs_per_s") as refusal:
            await client.submit(plan="1. peek()", tenant="slow")
        await until(lambda: client.runs(tenant="slow"))
        assert await client.run(plan="1. peek()", tenant="slow", request_id="first") == first
    assert 0 < refusal.value.retry_after_ms <= 100_001
    assert calls == ["peek"]


async def test_a_tenant_s_agents_keep_to_its_tools_time_and_memory(app, calls):
    tenants = {
        "*": {"tools": []},
        "small": {"tools": ["probe", "peek"], "max_exec_time_ms": 77, "wasm_memory_limit_mb": 9},
        "thrifty": {"max_agent_time_ms": 1},
    }
    async with parl.connect(app, data_dir=":memory:", tenants=tenants) as client:
        for name in ("probe", "other"):
            await client.deploy(name, rust_probe(), version="1")

        async def error(intent, tenant="small"):
            return (await client.run(agent="probe", intent=intent, tenant=tenant)).error

        assert await error(call("peek")) is None
        assert "no tool of that name" in await error(call("erase"))
        assert "no agent of that name" in await error(child(call("erase"), "other"))
        assert "no tool of that name" in await error(child(call("erase")))
        assert "77 ms" in await error(do("loop"))
        assert "9 MB" in await error(do("bomb"))
        assert calls == ["peek"]
        assert "max_agent_time_ms" in await error(script(*[call("peek")] * 500), "thrifty")
        with pytest.raises(parl.UnknownAgent):
            await error(call("peek"), "unlisted")
        assert list(await client.agents(tenant="small")) == ["probe"]


@pytest.mark.parametrize(
    ("tenants", "cause"),
    [
        ({"a/b": {}}, "can't name a tenant"),
        ({"acme": {"max_run": 1}}, "max_run is not a key; did you mean max_runs"),
        ({"acme": {"max_runs": True}}, "can't be true or false"),
        ({"acme": {"max_runs": 0}}, "max_runs"),
        ({"acme": {"tools": "peek"}}, "tools"),
    ],
)
def test_a_wrong_table_is_refused(tenants, cause):
    with pytest.raises(parl.ConfigError, match=cause):
        load_settings(tenants=tenants)
