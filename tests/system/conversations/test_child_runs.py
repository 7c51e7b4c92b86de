"""Turns whose work is done by child runs."""

import asyncio
from contextlib import suppress

import pytest

import parl
from parl_schemas.masking import masked
from tests.harness.waiting import reaches, until


async def child_of(client, run, step=1):
    async def name():
        return step in (steps := (await run.status()).steps) and steps[step].run

    async def found():
        with suppress(parl.UnknownRun):
            return await client.get(await until(name))

    return await until(found)


@pytest.mark.parametrize("ending", ["settle", "cancel"])
async def test_a_parents_failure_undoes_nothing_while_its_child_waits_to_be_settled(
    host, shop, ending
):
    @shop.app.tool(idempotent=False, undo="release")
    async def reserve():
        shop.made.append("reserve")

    @shop.app.tool(idempotent=False)
    async def release(args, output):
        shop.made.append("release")

    @shop.app.tool(idempotent=False, on_unknown="wait")
    async def pay():
        raise ConnectionResetError

    @shop.app.agent
    async def buy():
        await reserve()
        await pay()

    @shop.app.agent
    async def fickle():
        task = asyncio.create_task(parl.call_agent("buy", {}))
        await parl.receive("fail")
        raise ValueError(task.done())

    async with host.serve(shop.app) as client:
        run = await client.submit(agent="fickle")
        child = await child_of(client, run, 2)
        await reaches(child, 2, "WAITING")
        await run.send("fail", None)

        async def was_told():
            return (await child.status()).error

        await until(was_told)
        assert (await child.status()).steps[2].waits_for == "settlement"
        assert shop.made == ["reserve"]
        await (run.cancel() if ending == "cancel" else child.settle(2, applied=True))
        assert (await run.result()).status == "FAILED"
        paid = (await child.result()).steps[2]
    assert paid.status == ("UNKNOWN" if ending == "cancel" else "SUCCESS")
    assert shop.made == ["reserve", "release"]


async def test_a_new_message_cancels_the_turn_whose_child_waits(host, shop, thread):
    @shop.app.agent
    async def generous():
        await shop.refund("A-1", 5000)

    @shop.app.agent
    async def helpful():
        try:
            await parl.call_agent(generous, {})
        except parl.CallError:
            await shop.refund("voucher", 5)

    async with host.serve(shop.app) as client:
        run = await client.submit(agent="helpful", thread=thread)
        await reaches(await child_of(client, run), 1, "WAITING")
        await client.run(plan="1. echo(1)", thread=thread)
        outcome = await run.result()
    assert (outcome.status, shop.made) == ("CANCELLED", []) and "a new message" in outcome.error


async def test_the_thread_has_each_write_of_a_child_or_a_rerun_once(host, shop, thread):
    @shop.app.agent
    async def inner():
        await shop.refund("A-1", 5, "4242-4242")

    @shop.app.agent
    async def outer():
        await parl.call_agent(inner, {})

    async with host.serve(shop.app) as client:
        await client.run(agent="outer", thread=thread)
        await client.run(plan="1. outer()", thread=thread)
        failed = await client.submit(plan='1. refund("A-2", 5)\n2. echo($1.x)', thread=thread)
        await failed.result()
        await (await client.rerun(failed)).result()
        turns = await client.thread(thread)
    refunds = [[call.args for call in turn.calls if call.tool == "refund"] for turn in turns]
    first = [{"order": "A-1", "cents": 5, "card": "***"}]
    assert refunds == [first, first, [{"order": "A-2", "cents": 5}], []]


async def test_an_intent_is_kept_whole_and_hidden_from_others_if_it_may_be_secret(shop, thread):
    @shop.app.agent
    async def buy(card: str, note: str): ...

    intent = {"card": "4242-4242", "note": "x" * 5000}
    async with parl.connect(shop.app, data_dir=":memory:") as client:
        outcome = await client.run(agent="buy", intent=intent, thread=thread)
        (turn,) = await client.thread(thread)
    assert intent["note"] in turn.question
    assert "4242" not in masked(outcome).model_dump_json() + turn.masked().model_dump_json()


async def test_a_budget_counts_the_questions_that_an_agent_gives_up_on(host, shop, model):
    @shop.app.agent
    async def impatient():
        while True:
            asking = asyncio.create_task(parl.ask("More?" * 160))
            await parl.receive("give up")
            asking.cancel()

    model.scripts += [["Hm", asyncio.Event()]] * 20
    async with host.serve(shop.app, **model.settings) as client:
        run, asked = await client.submit(agent="impatient", max_tokens=1000), 0

        async def has_ended():
            nonlocal asked
            if len(model.requests) > asked:
                asked += 1
                with suppress(parl.Conflict):
                    await run.send("give up", None)
            return (await run.status()).ended_at

        await until(has_ended)
        assert (await run.result()).error_code == "out_of_tokens"
    assert 4 <= len(model.requests) <= 7  # Of 200 tokens each. A child's count may come late.
