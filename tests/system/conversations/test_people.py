"""Questions, conditional approvals and changed arguments, on both hosts."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr

import parl
from parl.testing import HttpError
from tests.harness.waiting import reaches, until


async def test_a_question_is_answered_from_another_client(host, shop, model):
    model.says('1. ask_user("Which?", choices=["A-1", "A-2"])\n2. refund($1, 5)\n3. finish($2)')
    model.says("1. finish(1)")
    async with host.serve(shop.app, **model.settings) as client, host.operate() as other:
        run = await client.submit("Refund it", interactive=True)
        event = await reaches(run, 1, "WAITING")
        assert (event.waits_for, event.args["question"], event.args_hash) == (
            "answer",
            "Which?",
            None,
        )
        theirs = await other.get(run.request_id)
        with pytest.raises(parl.ConfigError, match="is not one of"):
            await theirs.respond(1, "A-3")
        with pytest.raises(parl.Conflict, match="it waits for an answer"):
            await theirs.approve(1)
        await theirs.respond(1, "A-2", by="Ida")
        assert (await run.result()).answer == {"receipt": "R-A-2"}
        with pytest.raises(parl.Conflict, match="it is SUCCESS"):
            await theirs.respond(1, "A-1")
        await client.run("Refund it")
    offered = ["ask_user(" in request["messages"][-1]["content"] for request in model.requests]
    assert offered == [True, False]


async def test_an_agent_asks_and_may_be_declined(host, shop):
    @shop.app.agent
    async def age():
        years = await parl.ask_user("How old?", schema={"type": "integer"})
        with pytest.raises(parl.CallError, match="declined to answer: private"):
            await parl.ask_user("Born where?")
        return years

    async with host.serve(shop.app) as client:
        run = await client.submit(agent="age")
        await reaches(run, 1, "WAITING")
        await run.respond(1, 41)
        await reaches(run, 2, "WAITING")
        await run.deny(2, "private")
        assert (await run.result()).answer == 41


async def test_the_condition_sees_what_the_tools_validators_make_of_a_value(host, app):
    @app.tool(idempotent=False, approval='$currency == "USD"', retries=0)
    async def wire(currency: Annotated[str, AfterValidator(str.upper)]):
        return currency

    async with host.serve(app) as client:
        assert (await client.run(plan='1. wire("nok")')).answer == "NOK"
        run = await client.submit(plan='1. wire("usd")')
        await reaches(run, 1, "WAITING")
        await run.approve(1)
        outcome = await run.result()
    assert (outcome.answer, outcome.steps[1].attempts) == ("USD", 1)


async def test_an_approver_changes_arguments_and_the_model_is_shown_them(host, shop, model):
    model.scripts += ['1. refund("A-2", 89000, "4242-4242")\n2. join()', "In part."]
    async with host.serve(shop.app, **model.settings) as client, host.operate() as other:
        run = await client.submit("Refund my piano")
        await reaches(run, 1, "WAITING")
        theirs = await other.get(run.request_id)
        for wrong in ({"cents": "half"}, {"cent": 1}, {"card": "***"}, [{}, {}]):
            with pytest.raises(parl.ConfigError):
                await theirs.approve(1, args=wrong)
        await theirs.approve(1, args={"cents": 40_000}, by="Ida")
        step = (await run.result()).steps[1]
    assert shop.made == ["refund A-2 40000"]
    assert (step.args["cents"], step.original_args["cents"], step.decided_by) == (
        40_000,
        89_000,
        "Ida",
    )
    shown = model.requests[1]["messages"][-1]["content"]
    assert "An approver changed" in shown and "cents=40000" in shown


async def test_each_item_of_a_for_can_be_changed(host, shop):
    async with host.serve(shop.app) as client:
        run = await client.submit(plan='1. for $n in [5, 2000]: refund("A", $n)')
        await reaches(run, 1, "WAITING")
        await run.approve(1, args=[{}, {"cents": 7}])
        await until(lambda: len(shop.made) == 2)
    assert sorted(shop.made) == ["refund A 5", "refund A 7"]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("$cent > 5", "no parameter cent; did you mean cents"),
        ("cents > 5", r"write \$cents"),
        ("$cents = 5", "write =="),
        ("$cents.amount > 5", "cents has no field amount"),
        ("1 > 0", "reads no argument"),
        ("", "true, false or a condition"),
    ],
)
def test_a_wrong_condition_is_refused_at_the_decorator(app, condition, cause):
    async def pay(cents: int): ...

    with pytest.raises(parl.ConfigError, match=cause):
        app.tool(idempotent=False, approval=condition)(pay)


async def test_the_condition_sees_a_secret_argument_after_its_validator(app):
    @app.tool(idempotent=False, approval="$to == 'CEO'", secret=["to"])
    async def mail(to: Annotated[str, AfterValidator(str.upper)]): ...

    async with parl.connect(app, data_dir=":memory:") as client:
        await reaches(await client.submit(plan='1. mail("ceo")'), 1, "WAITING")


async def test_a_change_leaves_out_the_items_that_have_run(app):
    @app.tool(idempotent=False, approval="$cents > 100")
    async def pay(cents: Annotated[int, AfterValidator(abs)]):
        return cents

    async with parl.connect(app, data_dir=":memory:") as client:
        run = await client.submit(plan="1. for $n in [5, -500]: pay($n)")
        await reaches(run, 1, "WAITING")
        await run.approve(1, args={"cents": 1})
        assert (await run.result()).answer == [5, 1]


async def test_a_rerun_repeats_no_changed_write_that_a_replan_repeated(shop, model):
    model.says('1. refund("A-1", 89000)\n2. join()')
    model.says('Replan: again\n3. refund("A-1", 900)\n4. join()')
    model.scripts += [[HttpError(400)], "Done."]
    async with parl.connect(shop.app, data_dir=":memory:", **model.settings) as client:
        run = await client.submit("Refund it")
        await reaches(run, 1, "WAITING")
        await run.approve(1, args={"cents": 900})
        assert (await run.result()).answer_missing
        assert (await (await client.rerun(run)).result()).answer == "Done."
    assert shop.made == ["refund A-1 900"]


async def test_a_secret_reaches_an_agent_in_its_intent_and_is_refused_in_a_message(app):
    @app.agent
    async def login(password: SecretStr):
        await parl.receive("go")
        return password.get_secret_value() == "hunter2"

    async with parl.connect(app, data_dir=":memory:") as client:
        run = await client.submit(agent="login", intent={"password": SecretStr("hunter2")})
        with pytest.raises(parl.ConfigError, match="holds a secret"):
            await run.send("go", SecretStr("hunter2"))
        await run.send("go", None)
        assert (await run.result()).answer is True
