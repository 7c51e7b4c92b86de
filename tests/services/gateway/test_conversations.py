"""Threads, questions, changed arguments and forgetting, over HTTP."""

from urllib.parse import quote

from tests.harness.waiting import until

THREAD = "a/b ü"
PATH = f"/threads/{quote(THREAD, safe='')}"


async def test_a_conversation(served, me):
    customer, manager = (served.gateway.of(me.tenant, s, sub=s) for s in ("submit", "approve"))
    served.model.says(
        '1. ask_user("How much?", choices=[5])\n2. pay($1, "4242-4242")\n3. finish(1)'
    )
    body = {
        "question": "Pay by 4242-4242",
        "thread": THREAD,
        "interactive": True,
        "max_tokens": 9999,
    }
    run = (await customer.post("/runs", body, "first")).headers["Location"]
    assert (await me.once(run, "WAITING"))["steps"]["1"]["waits_for"] == "answer"
    assert "is not one of" in (await customer.post(f"{run}/steps/1/respond", {"value": 6})).refusal(
        422
    )
    assert (await customer.post(f"{run}/steps/1/respond", {"value": 5})).status == 202
    assert "has not ended" in (await me.send("DELETE", PATH)).refusal(409)
    assert (await manager.post(f"{run}/steps/2/approve", {"args": {"cents": 4}})).status == 202

    steps = (await me.once(run, "SUCCESS"))["steps"]
    assert [step["decided_by"] for step in steps.values()] == ["submit", "approve"]
    assert steps["2"]["original_args"] == {"cents": 5, "card": "***"}
    (turn,) = (await me.read(PATH))["turns"]
    assert turn["request_id"] == "first" and "4242-4242" not in str(turn)

    stranger = served.gateway.of("stranger")
    assert (await stranger.read(PATH))["turns"] == []
    assert (await stranger.send("DELETE", PATH)).status == 404
    assert (await stranger.send("DELETE", run)).status == 404

    async def listed():
        return (await me.read(f"/runs?thread={quote(THREAD)}"))["runs"]

    assert len(await until(listed)) == 1
    assert (await me.send("DELETE", run)).status == 204
    assert (await me.read(run))["forgotten"] and (await me.read(PATH))["turns"] == []


async def test_an_action_counts_only_for_the_state_that_it_names(me):
    run = await me.start('1. ask_user("Which?")\n2. ask_user("Sure?")')
    steps = (await me.once(run, "WAITING"))["steps"]
    other = {"call_id": steps["2"]["call_id"]}
    bodies = {"respond": {"value": "a"}, "deny": {}, "settle": {"applied": False}}
    for action, body in bodies.items():
        assert "was shown" in (await me.post(f"{run}/steps/1/{action}", body | other)).refusal(409)
    assert (await me.post(f"{run}/steps/2/respond", {"value": "yes"} | other)).status == 202
    assert "changed" in (await me.post(f"{run}/cancel", {"writes_hash": "old"})).refusal(409)
    listed = {"writes_hash": (await me.read(f"{run}/writes"))["hash"]}
    assert (await me.post(f"{run}/cancel", listed)).status == 202
    await me.once(run, "CANCELLED")
    assert "already ended" in (await me.post(f"{run}/cancel", listed)).refusal(409)
    assert (await me.post(f"{run}/cancel")).status == 202


async def test_a_request_names_a_model_and_a_budget(me):
    for field, cause in (({"model": "nosuch"}, "[models.nosuch]"), ({"max_tokens": 1.0}, "its 1 ")):
        run = (await me.post("/runs", {"question": "Hi"} | field)).headers["Location"]
        assert cause in (await me.once(run, "FAILED"))["error"]
