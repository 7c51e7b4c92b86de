"""Through every route: a tenant has only its own runs, and a token only its scopes."""

import json

import pytest

from tests.harness.waiting import until

WASM = {"Content-Type": "application/wasm"}
PLAN = {"plan": "1. finish(1)"}
# Each route that needs a token: the scopes of which it needs one, and a body.
READERS = {"read", "submit", "approve"}
ROUTES = {
    ("POST", "/runs"): ({"submit"}, PLAN),
    ("POST", "/agent"): ({"submit"}, {"intent": {}, "agent": "none"}),
    ("GET", "/runs"): (READERS, None),
    ("GET", "/runs/{request_id}"): (READERS, None),
    ("GET", "/runs/{request_id}/events"): (READERS, None),
    ("GET", "/runs/{request_id}/diagnosis"): (READERS, None),
    ("GET", "/runs/{request_id}/writes"): (READERS, None),
    ("POST", "/runs/{request_id}/rerun"): ({"approve"}, None),
    ("POST", "/runs/{request_id}/cancel"): ({"submit", "approve"}, None),
    ("POST", "/runs/{request_id}/steps/{step}/approve"): ({"approve"}, None),
    ("POST", "/runs/{request_id}/steps/{step}/deny"): ({"approve"}, None),
    ("POST", "/runs/{request_id}/steps/{step}/settle"): ({"approve"}, {"applied": True}),
    ("POST", "/runs/{request_id}/steps/{step}/respond"): ({"submit", "approve"}, {"value": 1}),
    ("POST", "/runs/{request_id}/messages"): ({"approve"}, {"name": "manager"}),
    ("DELETE", "/runs/{request_id}"): ({"forget"}, None),
    ("GET", "/threads/{thread}"): (READERS, None),
    ("DELETE", "/threads/{thread}"): ({"forget"}, None),
    ("GET", "/agents"): (READERS | {"deploy"}, None),
    ("PUT", "/agents/{name}/versions/{version}"): ({"deploy"}, None),
    ("POST", "/agents/{name}/rollback"): ({"deploy"}, None),
    ("GET", "/me"): (READERS | {"deploy", "forget", "other"}, None),
    ("GET", "/tools"): (READERS, None),
    ("GET", "/heatmap"): (READERS, None),
}
OPEN = {("GET", "/healthz"), ("GET", "/readyz"), ("GET", "/metrics")}


def call(caller, route, request_id="none"):
    method, path = route
    path = path.format(request_id=request_id, step=1, name="none", version="1", thread="none")
    return caller.send(method, path, ROUTES[route][1])


async def test_these_are_all_the_routes(served):
    paths = (await served.gateway.read("/openapi.json"))["paths"]
    assert {(m.upper(), path) for path in paths for m in paths[path]} == {*ROUTES, *OPEN}


async def test_each_route_needs_a_token_with_its_scope(served, me):
    for route, (scopes, _) in ROUTES.items():
        refused = await call(served.gateway, route)
        assert "Bearer" in refused.refusal(401) and refused.headers["WWW-Authenticate"] == "Bearer"
        for scope in ("read", "submit", "approve", "deploy", "forget", "other"):
            answer = await call(served.gateway.of(me.tenant, scope), route)
            assert answer.status in ((200, 202, 204, 404) if scope in scopes else (403,)), (
                route,
                scope,
            )
    for _, path in OPEN:
        assert (await served.gateway.get(path)).status == 200


async def test_no_route_reaches_the_run_of_another_tenant(served, me):
    waiting = await me.start("1. pay(31337)", "parked")
    before = [await me.once(waiting, "WAITING"), await me.run("1. ship()", "in-doubt")]

    async def listed():
        return [run["status"] for run in (await me.read("/runs"))["runs"]] == ["FAILED", "WAITING"]

    await until(listed)
    # The last two would make the same key, if a tenant and an id were only joined.
    stranger = served.gateway.of(me.tenant[:-1])
    for id in ("parked", "in-doubt", f"..%2F{me.tenant}%2Fparked", f"{me.tenant[-1]}%2Fparked"):
        for route in ROUTES:
            answer = await call(stranger, route, id)
            if "{request_id}" in route[1]:
                assert "there is no run" in answer.refusal(404)
            else:
                assert not any(word in answer.text for word in ("parked", "in-doubt", me.tenant))
    cells = (await served.gateway.of(f"{me.tenant}x").read("/heatmap"))["cells"]
    assert cells == [] and (await me.read("/heatmap"))["cells"]
    assert [await me.read(waiting), await me.read("/runs/in-doubt")] == before


async def test_the_same_request_id_is_another_run_with_its_own_cache(served, me):
    other, plan = served.gateway.of(f"{me.tenant}2"), "1. balance()\n2. finish($1)"
    assert (await me.run(plan, "same"))["answer"] == f"{me.tenant}'s money"
    assert (await other.run(plan, "same"))["answer"] == f"{me.tenant}2's money"

    async def cached():
        return (await me.run(plan))["steps"]["1"]["cached"]

    assert await until(cached) == "fresh"
    third = await served.gateway.of(f"{me.tenant}3").run(plan, "same")
    assert third["answer"] == f"{me.tenant}3's money"

    mine, theirs = await me.start("1. pay(1)", "both"), await other.start("1. pay(2)", "both")
    await me.once(mine, "WAITING")
    await other.once(theirs, "WAITING")
    assert (await other.post(f"{theirs}/steps/1/approve")).status == 202
    assert [e["args"] for _, e in await other.events(theirs) if "args" in e] == [{"cents": 2}]
    assert (await me.read(mine))["status"] == "WAITING"
    await me.post(f"{mine}/cancel")
    await me.once(mine, "CANCELLED")
    assert (await other.read(theirs))["status"] == "SUCCESS"
    assert [c for c in served.calls if c[2:] == ("both",)] == [("pay", f"{me.tenant}2", "both")]


async def test_a_tenant_is_shown_only_its_tools_and_deploys_no_other(served):
    narrow = served.gateway.of("narrow")
    assert [tool["name"] for tool in (await narrow.read("/tools"))["tools"]] == ["peek"]
    assert "no tool named pay" in (await narrow.run("1. pay(1)"))["error"]
    answer = await narrow.send("PUT", "/agents/theirs/versions/1", b"\0asm", WASM)
    assert "not among the tools of the tenant narrow" in answer.refusal(404)


async def test_a_tenant_over_its_quota_is_told_when_to_come_back(served):
    hasty = served.gateway.of("hasty")
    await hasty.run("1. peek()", "first")
    answer = await hasty.post("/runs", PLAN)
    assert "max_runs_per_s" in answer.refusal(429)
    assert 900 < int(answer.headers["Retry-After"]) <= 1000
    assert (await hasty.run("1. peek()", "first"))["status"] == "SUCCESS"


@pytest.mark.parametrize("served", ["kafka"], indirect=True)
async def test_every_key_of_a_run_has_its_tenants_prefix(served, me):
    await me.run("1. balance()\n2. ship()", f"run-{me.tenant}")
    client = served.client.transport.registry.store.client

    async def keys():
        found = [key.decode() async for key in client.scan_iter(f"*{me.tenant}*", 10_000)]
        return any(":outcome:" in key for key in found) and found

    await until(keys)
    found = await keys()  # A scan may miss a key that is written while it goes on.
    assert len(found) >= 4, json.dumps(found)
    assert [key for key in found if f"tenant:{me.tenant}:" not in key] == []
