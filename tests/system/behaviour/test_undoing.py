"""Whether a run with a question is undone follows its steps. The model is scripted."""

import asyncio

import pytest

import parl
from parl.testing import HttpError
from tests.harness.hosts import embedded_only
from tests.harness.waiting import statuses, until

ORDER = '1. charge(5)\n2. ship($1, "{}")\n3. join()'
DOWN = HttpError(503, "overloaded")


@pytest.fixture
def made(app):
    made = []

    @app.tool(idempotent=False, undo="refund")
    async def charge(cents: int):
        made.append("charge")
        return cents

    @app.tool(idempotent=False)
    async def refund(args: dict, output: int):
        made.append("refund")
        if output == 13:
            raise parl.PermanentError("too late")

    @app.tool(idempotent=False)
    async def ship(paid: int, to: str):
        made.append(f"ship {to}")
        if to == "moon":
            raise parl.PermanentError("no route")

    @app.tool(idempotent=False)
    async def post(paid: int):
        made.append("post")

    return made


@pytest.fixture
def serve(host, app, model):
    return lambda **more: host.serve(app, model_retries=0, **model.settings, **more)


def said(request):
    return request["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("host", "joiner"),
    [("kafka", [DOWN]), ("embedded", [""]), ("embedded", ["Replan: more\n3. post(", DOWN])],
    indirect=["host"],
)
async def test_work_stands_when_only_the_answer_is_missing(serve, model, made, joiner):
    model.scripts += [ORDER.format("Oslo"), *([reply] for reply in joiner), "Shipped."]
    async with serve() as client:
        run = await client.submit("Order it")
        outcome = await run.result()
        assert (outcome.status, outcome.answer_missing) == ("FAILED", True)
        assert "the work stands, and only the answer is missing" in outcome.error
        assert statuses(outcome) == {1: "SUCCESS", 2: "SUCCESS"}
        again = await (await client.rerun(run)).result()
    assert (again.status, again.answer, made) == ("SUCCESS", "Shipped.", ["charge", "ship Oslo"])


async def test_a_change_that_failed_undoes_the_run_before_the_answer(serve, model, made):
    plan = ORDER.format("moon")
    model.scripts += [plan, "Sorry, you paid for nothing.", "Sorry, you were refunded."]
    async with serve() as client:
        run = await client.submit("Order it")
        texts = [event.text async for event in run.events() if event.kind == "text"]
        outcome = await run.result()
    assert (outcome.status, outcome.answer) == ("FAILED", "Sorry, you were refunded.")
    assert "".join(texts) == outcome.answer and "step 2 (ship)" in outcome.error
    assert (outcome.steps[1].status, made[-1], outcome.answer_missing) == ("UNDONE", "refund", None)
    assert "1. charge(cents=5) was undone" in said(model.requests[2])


@embedded_only
async def test_with_no_replan_left_the_model_is_asked_only_after_the_undo(serve, model, made):
    model.scripts += [ORDER.format("moon").replace("5", "13"), "The charge stands."]
    async with serve(max_replans=0) as client:
        outcome = await client.run("Order it")
    assert (outcome.status, outcome.answer) == ("FAILED", "The charge stands.")
    assert "still stands" in outcome.error and "still stands" in said(model.requests[1])


@embedded_only
@pytest.mark.parametrize(("cents", "answer"), [(5, "It will be refunded."), (13, None)])
async def test_the_first_answer_serves_if_the_model_then_fails(serve, model, made, cents, answer):
    model.scripts += [ORDER.format("moon").replace("5", str(cents)), "It will be refunded.", [DOWN]]
    async with serve() as client:
        outcome = await client.run("Order it")
    assert (outcome.status, outcome.answer, made[-1]) == ("FAILED", answer, "refund")
    assert "the calls to charge are undone first" in said(model.requests[1])


@embedded_only
async def test_a_failed_change_is_undone_though_the_model_is_down(serve, model, made):
    model.scripts += [ORDER.format("moon"), [DOWN]]
    async with serve() as client:
        outcome = await client.run("Order it")
    assert "no route" in outcome.error and "503" in outcome.error and made[-1] == "refund"


@embedded_only
async def test_a_rerun_for_the_answer_does_not_try_what_a_replan_replaced(serve, model, made):
    model.scripts += [ORDER.format("moon"), "Replan: no route\n3. post($1)", [DOWN], "Posted."]
    async with serve() as client:
        run = await client.submit("Order it")
        await run.result()
        again = await (await client.rerun(run)).result()
    assert (again.status, made) == ("SUCCESS", ["charge", "ship moon", "post"])


async def test_a_run_has_one_rerun(host, app, made):
    up = []

    @app.tool(idempotent=True, retries=0)
    async def flaky():
        return up[0]

    async with host.serve(app) as client:
        runs = [await client.submit(plan="1. flaky()\n2. post($1)") for _ in range(2)]
        await asyncio.gather(*(run.result() for run in runs))
        await until(lambda: client.runs(tool="flaky", status="FAILED"))
        up.append(1)
        twins = await asyncio.gather(*(client.rerun(runs[0], from_step=1) for _ in range(3)))
        named = (client.rerun(runs[1], from_step=1, request_id=f"{app.name}{n}") for n in "ab")
        found = await asyncio.gather(*named, return_exceptions=True)
        won, refusal = sorted(found, key=lambda one: isinstance(one, parl.Conflict))
        assert isinstance(refusal, parl.Conflict) and won.request_id in str(refusal)
        assert (await client.rerun(runs[1], from_step=1)).request_id == won.request_id
        assert {twin.request_id for twin in twins} == {(await runs[0].status()).rerun}
        await asyncio.gather(won.result(), twins[0].result())
    assert made == ["post", "post"]


@embedded_only
async def test_a_model_may_not_call_an_undo(serve, model, made):
    model.scripts += ['1. refund({}, 5)\n2. finish("done")', '1. finish("I can not")']
    async with serve() as client:
        run = await client.submit("Refund me")
        assert [e.text async for e in run.events() if e.kind == "text"] == ["I can not"]
        assert "there is no tool named refund" in (await run.result()).notes[0] and not made
        await client.run(plan="1. refund({}, 5)")
    assert made == ["refund"]


@embedded_only
async def test_the_outcome_says_that_results_were_cut(serve, app, model):
    app.add(lambda size: "x" * size, name="text", idempotent=True)
    model.responder = lambda request: "Long."
    async with serve(model_results_chars=1000) as client:
        short, long = [await client.run("?", plan=f"1. text({size})") for size in (900, 1100)]
    assert not short.notes and "model_results_chars" in long.notes[0]
