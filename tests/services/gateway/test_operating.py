"""What an operator reads and does over HTTP, on both hosts."""

import asyncio
import json

from parl import listing
from parl_infra.redis.views import View, Views
from parl_schemas.codec import encode
from tests.harness.patience import be_patient
from tests.harness.waiting import until


async def ids(me, query):
    return [run["request_id"] for run in (await me.read(f"/runs?{query}"))["runs"]]


async def lists(me, query, wanted):
    async def is_so():
        return await ids(me, query) == wanted

    await until(is_so)


async def findings(me, id):
    return (await me.read(f"/runs/{id}/diagnosis"))["diagnosis"]["findings"]


async def test_the_tool_filter_sees_every_call_and_with_failed_only_the_tools_failures(me):
    plans = {
        "nested": "1. echo(peek())",
        "fell-back": "1. mirror()",
        "innocent": "1. peek()\n2. refuse() after $1",
        "inner": "1. echo(refuse())",
        "both": "1. mirror()\n2. refuse() after $1",
    }
    for name, plan in plans.items():
        await me.run(plan, name)
    await lists(me, "ended=true", [*reversed(plans)])
    assert await ids(me, "tool=peek") == ["both", "innocent", "fell-back", "nested"]
    assert (
        await ids(me, "tool=peek&status=FAILED") == await ids(me, "tool=echo&status=FAILED") == []
    )
    assert await ids(me, "tool=refuse&status=FAILED") == ["both", "inner", "innocent"]
    assert await ids(me, "tool=mirror&status=FAILED") == ["both"]


async def test_old_runs_that_need_a_person_or_began_long_ago_are_on_the_first_page(me, monkeypatch):
    await me.once(await me.start("1. pay(1)", "approve"), "WAITING")
    await me.once(await me.start('1. ask_user("Go?")', "answer"), "WAITING")
    last = await me.run("1. ship()", "settle")
    await until(lambda: listing.now_ms() > last["created_at"] + 1)
    await asyncio.gather(*(me.run("1. peek()") for _ in range(12)))
    monkeypatch.setattr(listing, "_BATCH", 4)
    monkeypatch.setattr(listing, "_MAX_READ", 4)
    for query in ("needs_person=true", f"until={last['created_at'] + 1}"):
        await lists(me, query, ["settle", "answer", "approve"])
    assert await ids(me, "status=WAITING") == ["answer", "approve"]
    await me.post("/runs/settle/steps/1/settle", {"applied": False})
    await me.post("/runs/approve/steps/1/deny")
    await lists(me, "needs_person=true", ["answer"])


async def test_the_heatmap_counts_every_run_once_and_reads_none(served, me, monkeypatch):
    client, tenant = served.client, me.tenant
    outcomes = await asyncio.gather(
        *(client.run(plan="1. peek()", tenant=tenant) for _ in range(40))
    )
    await me.run("1. peek()\n2. ship() after $1", "deep")
    await me.post("/runs/deep/steps/2/settle", {"applied": False})  # A second revision.
    await me.once(await me.start("1. peek()\n2. pay(1) after $1"), "WAITING")
    await lists(me, "depth=2&ended=true", ["deep"])
    if served.host.name == "kafka":  # As when an outcome is published twice, or Redis is rebuilt.
        views = Views(client.transport.registry.store, client.transport.settings.retention_ms)
        await views.write([View.of_outcome(one, encode(one)) for one in outcomes])
    monkeypatch.setattr(type(client.transport), "summaries", None)

    async def counts(minutes):
        depths = {1: 0, 2: 0}
        for cell in (await me.read(f"/heatmap?minutes={minutes}"))["cells"]:
            depths[cell["depth"]] += cell["runs"]
        return depths

    async def are_all_in():
        return (await counts(15))[1] >= 40

    await until(are_all_in)
    assert await counts(15) == await counts(1440) == await counts(10_080) == {1: 40, 2: 1}
    day = await me.read("/heatmap?minutes=1440")
    assert (day["until"] - day["since"], day["column_ms"]) == (86_400_000, 48 * 60_000)
    for cell in (cell for cell in day["cells"] if cell["depth"] == 1):
        own = [one for one in outcomes if 0 <= one.created_at - cell["at"] < day["column_ms"]]
        median = sorted(one.ended_at - one.created_at for one in own)[(len(own) - 1) // 2]
        assert abs(cell["p50_ms"] - median) <= median / 16


async def test_a_run_that_a_breaker_turned_away_shows_the_tools_error_and_its_tool_leads(
    me, monkeypatch
):
    be_patient(monkeypatch.setattr)
    await asyncio.gather(me.run("1. refuse()"), *(me.run("1. down()") for _ in range(20)))
    late = await me.run("1. down()", "late")
    assert "breaker is open" in late["error"] and "refused" not in json.dumps(late)

    async def explained():
        return "OSError: refused (in run " in (await findings(me, "late"))[0]["text"]

    async def leads():
        names = [tool["name"] for tool in (await me.read("/tools"))["tools"]]
        return names[0] == "down" and names.index("refuse") < names.index("echo")

    await until(explained)
    await until(leads)


async def test_the_rest_of_a_settled_run_is_run_once_and_the_two_name_each_other(me):
    await me.run("1. ship()\n2. echo($1)", "first")
    assert "settle" in (await me.post("/runs/first/rerun")).refusal(409)
    path = "/runs/first/steps/1/settle"
    assert "step 2 takes the result" in (await me.post(path, {"applied": True})).refusal(422)
    (await me.post(path, {"applied": True, "output": 7, "attempts": 2})).refusal(409)
    (await me.post(path, {"applied": True, "output": 7, "attempts": 1})).outcome()
    [place] = {(await me.post("/runs/first/rerun")).headers["Location"] for _ in range(2)}
    second = await me.once(place, "SUCCESS")
    assert (second["answer"], second["rerun_of"]) == (7, "first")
    assert (await me.read("/runs/first"))["rerun"] == second["request_id"]


async def test_a_denial_counts_only_for_the_arguments_that_were_shown(me):
    path = await me.start("1. pay(1, '4242-4242')", "shown")
    shown = (await me.once(path, "WAITING"))["steps"]["1"]["hash"]
    assert "4242-4242" not in (await me.get(f"{path}/diagnosis")).text
    (await me.post(f"{path}/steps/1/deny", {"args_hash": "other"})).refusal(409)
    assert (await me.post(f"{path}/steps/1/deny", {"args_hash": shown})).status == 202
    await me.once(path, "FAILED")
