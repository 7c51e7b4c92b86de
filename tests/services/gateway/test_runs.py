"""The routes of runs, on both hosts. The model is scripted."""

import asyncio
import json

import pytest

from tests.harness.waiting import until
from tests.services.gateway.inloop import SECRET, gateway_on, next_event, path_of

PAY = "1. pay(450)\n2. finish($1)"


async def test_202_means_that_another_client_finds_the_run(served, me):
    path = await me.start(PAY)
    async with served.host.operate() as other:
        run = await other.get(path.removeprefix("/runs/"), tenant=me.tenant)
        assert (await run.status()).plan == PAY


async def test_a_question_goes_to_the_model_with_its_history_and_tools(served, me):
    served.model.scripts.append("1. echo(7)\n2. finish($1)")
    history = [{"role": "user", "content": "My number is seven"}]
    body = {"question": "Which?", "history": history, "tools": ["echo"], "context": {"a": 1}}
    outcome = (await me.post("/runs?wait=true", body)).outcome()
    assert (outcome["status"], outcome["answer"], outcome["tenant"]) == ("SUCCESS", 7, me.tenant)
    prompt = json.dumps(served.model.requests[-1])
    assert "My number is seven" in prompt and "balance" not in prompt


async def test_a_key_names_the_run_whatever_it_holds(me):
    for key in ("a/b c?d#e%2F", "x/events", "café"):
        path = await me.start("1. finish(1)", key)
        assert path == path_of(key) == await me.start("1. finish(1)", key)
        assert (await me.once(path, "SUCCESS"))["request_id"] == key
        assert "different request" in (await me.post("/runs", {"plan": PAY}, key)).refusal(409)


async def test_a_look_just_before_a_submit_does_not_fail_it(me):
    for key in map(str, range(5)):
        look, outcome = await asyncio.gather(me.get(path_of(key)), me.run("1. finish(1)", key))
        assert look.status in (200, 404) and outcome["answer"] == 1


async def test_a_step_is_approved_for_the_arguments_that_were_shown(served, me):
    path = await me.start(PAY, "order")
    step = (await me.once(path, "WAITING"))["steps"]["1"]
    approve = f"{path}/steps/1/approve"
    assert "other arguments" in (await me.post(approve, {"args_hash": "0"})).refusal(409)
    assert "does not exist" in (await me.post(f"{path}/steps/9/approve")).refusal(409)
    assert (await me.post(approve, {"args_hash": step["hash"]})).status == 202
    assert (await me.once(path, "SUCCESS"))["answer"] == "paid 450"
    assert "is SUCCESS" in (await me.post(approve)).refusal(409)
    assert served.calls.count(("pay", me.tenant, "order")) == 1


async def test_a_step_is_denied_and_a_run_cancelled(served, me):
    denied, cancelled = await me.start(PAY), await me.start(PAY)
    await me.once(denied, "WAITING")
    assert (await me.post(f"{denied}/steps/1/deny", {"reason": "too dear"})).status == 202
    assert "too dear" in (await me.once(denied, "FAILED"))["steps"]["1"]["error"]
    assert (await me.post(f"{cancelled}/cancel")).status == 202
    await me.once(cancelled, "CANCELLED")
    assert (await me.post(f"{denied}/cancel")).status == 202
    assert (await me.read(denied))["status"] == "FAILED"
    assert not [call for call in served.calls if call[1] == me.tenant]


async def test_an_unknown_step_is_found_and_settled(me):
    assert (await me.run("1. ship()", "s"))["steps"]["1"]["status"] == "UNKNOWN"

    async def in_doubt():
        return [run["request_id"] for run in (await me.read("/runs?status=UNKNOWN"))["runs"]]

    assert await until(in_doubt) == ["s"]
    found = {"applied": True, "output": "parcel 7", "note": "the carrier has it"}
    step = (await me.post("/runs/s/steps/1/settle", found)).outcome()["steps"]["1"]
    assert (step["status"], step["output"]) == ("SUCCESS", "parcel 7")
    assert await in_doubt() == []
    (await me.post("/runs/s/steps/1/settle", found)).refusal(409)


async def test_a_secret_shows_only_in_the_answer_to_its_submitter(me):
    plan, card = '1. pay(1, card="4242-secret")\n2. finish($1)', "4242-secret"
    path = await me.start(plan, "k")
    waiting = await me.once(path, "WAITING")
    assert waiting["steps"]["1"]["args"] == {"cents": 1, "card": "***"}
    await me.post(f"{path}/steps/1/approve", {"args_hash": waiting["steps"]["1"]["hash"]})
    outcome = await me.run(plan, "k")
    assert outcome.pop("answer") == f"paid 1 {card}"
    seen = [waiting, outcome, await me.read(path), await me.events(path), await me.read("/runs")]
    assert card not in json.dumps(seen)


async def test_lists_are_paged_and_filtered_and_make_the_heatmap(me):
    for number in range(5):
        await me.run("1. peek()\n2. echo($1)" if number % 2 else "1. peek()", f"r{number}")
    await me.once(await me.start(PAY, "r5"), "WAITING")

    async def ids(query):
        return [run["request_id"] for run in (await me.read(f"/runs?{query}"))["runs"]]

    async def listed():
        return len(await ids("status=SUCCESS")) == 5 and await ids("status=WAITING") == ["r5"]

    await until(listed)
    found, query = [], "limit=4"
    while query:
        page = await me.read(f"/runs?{query}")
        found.append([run["request_id"] for run in page["runs"]])
        query = page["next"] and f"limit=4&cursor={page['next']}"
    assert found == [["r5", "r4", "r3", "r2"], ["r1", "r0"]]
    assert await ids("tool=echo") == ["r3", "r1"]
    assert await ids("until=1") == await ids("agent=none") == []
    for query in ("limit=0", "limit=201", "status=DONE", "cursor=x", "staus=FAILED"):
        assert query.partition("=")[0] in (await me.get(f"/runs?{query}")).refusal(422)
    assert "embedder" in (await me.get("/runs?like=tea")).refusal(409)

    depths = {}
    for cell in (await me.read("/heatmap"))["cells"]:
        depths[cell["depth"]] = depths.get(cell["depth"], 0) + cell["runs"]
    assert depths == {1: 3, 2: 2}


async def test_a_stream_resumes_on_another_gateway_with_no_gap_or_repeat(served, me):
    path = await me.start(f'1. echo(1)\n2. gate("{me.tenant}") after $1\n3. echo($2)')
    async with served.host.operate() as client, gateway_on(client, jwt_secret=SECRET) as second:
        other, pieces = second.of(me.tenant), []
        while not pieces or pieces[-1][1]["kind"] != "end":
            last = {"Last-Event-ID": str(len(pieces))}
            async with (me, other)[len(pieces) % 2].open("GET", f"{path}/events", None, last) as r:
                pieces.append(await next_event(r))
            if pieces[-1][1].get("tool") == "gate":
                served.gates[me.tenant].set()
        whole = await other.events(path)
    assert pieces == whole and [id for id, _ in whole] == list(range(1, len(whole) + 1))
    assert len(whole) >= 7 and await me.events(path, 3) == whole[3:]
    assert (await me.get(f"{path}/events", {"Last-Event-ID": str(len(whole))})).status == 204
    (await me.get(f"{path}/events", {"Last-Event-ID": "x"})).refusal(422)


async def test_a_stopping_gateway_ends_its_streams(served, me):
    path = await me.start(PAY)
    async with (
        gateway_on(served.client, jwt_secret=SECRET, drain_timeout_ms=120_000) as second,
        second.of(me.tenant).open("GET", f"{path}/events") as stream,
    ):
        while (await next_event(stream))[1]["status"] != "WAITING":
            pass
        second.stop()
        assert await next_event(stream) is None


@pytest.mark.parametrize(
    ("key", "advice"), [("k", "again with Idempotency-Key: k"), (None, "look for it in GET /runs")]
)
async def test_a_gateway_that_stops_during_a_submit_invites_no_second_run(
    engine, monkeypatch, key, advice
):
    async def submit(**fields):
        await real(**fields)
        gateway.stop()
        await asyncio.Future()

    real = engine.submit
    monkeypatch.setattr(engine, "submit", submit)
    async with gateway_on(engine) as gateway:
        message = (await gateway.post("/runs", {"plan": PAY}, key)).refusal(503)
    assert "the run may have started" in message and advice in message


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ({}, "question: Field required"),
        ({"question": " "}, "question: "),
        ({"plan": ["1. peek()"]}, "plan: "),
        ({"plan": "", "tenant": "other"}, "tenant: Extra"),
        ({"plan": "", "webhook": "http://127.0.0.1:1"}, "webhook: Extra"),
        ({"plan": "", "intent": {}}, "plan: Extra"),
        ({"question": "?", "history": [{"role": "x", "content": ""}]}, "history.0.role"),
    ],
)
async def test_a_bad_request_starts_nothing(me, body, fault):
    assert fault in (await me.post("/runs", body)).refusal(422)
    assert (await me.read("/runs"))["runs"] == []


@pytest.mark.parametrize("served", ["embedded"], indirect=True)
async def test_code_and_params_are_taken(served, me):
    for body in ({"code": "echo(n) + 1"}, {"plan": "1. echo($n)\n2. finish(8)"}):
        outcome = (await me.post("/runs?wait=true", body | {"params": {"n": 7}})).outcome()
        assert (outcome["answer"], outcome["steps"]["1"]["output"]) == (8, 7)
    assert "plan" in (await me.post("/runs", {"code": "1", "plan": "1. peek()"})).refusal(422)
