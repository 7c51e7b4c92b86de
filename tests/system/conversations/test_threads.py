"""Threads on both hosts: what the model is shown, and one turn at a time."""

import asyncio

import pytest

import parl
from tests.harness.waiting import reaches, until


def prompt(request):
    return "\n".join(message["content"] for message in request["messages"])


async def test_the_model_sees_the_earlier_turns_of_its_own_thread(host, shop, model, thread):
    model.scripts += ['1. refund("A-1", 500, "4242-4242")\n2. join()', "It is refunded."]
    model.scripts += ["1. join()", "R-A-1.", "1. finish(1)", "1. finish(2)"]
    async with host.serve(shop.app, **model.settings) as client:
        first = await client.run("Refund my kettle to 4242-4242", thread=thread)
        await client.run("What was the receipt?", thread=thread)
        await client.run("Hello?", thread=thread, tenant="acme")
        await client.run("Hello?", thread=f"{thread}:order")
        async with host.operate() as other:
            turns = await other.thread(thread)

            async def are_listed():
                return len(found := await other.runs(thread=thread, ended=True)) == 2 and found

            listed = await until(are_listed)
            page = await other.page(thread=thread, limit=1)
            rest = await other.page(thread=thread, cursor=page.next)
            assert await other.thread(thread, limit=1) == turns[1:]
            assert await other.thread(thread, before=turns[1].request_id) == turns[:1]
            assert await other.thread("none") == []
    for request in model.requests[2:4]:
        shown = prompt(request)
        assert "Refund my kettle to ***" in shown and "It is refunded." in shown
        assert 'refund(order="A-1", cents=500, card="***") returned {"receipt": "R-A-1"}' in shown
    assert not any("kettle" in prompt(request) for request in model.requests[4:])
    assert [(turn.answer, len(turn.calls)) for turn in turns] == [
        ("It is refunded.", 1),
        ("R-A-1.", 0),
    ]
    assert [run.request_id for run in listed] == [turn.request_id for turn in turns[::-1]]
    assert page.runs + rest.runs == listed and first.thread == thread


async def test_turns_go_one_at_a_time_in_the_order_submitted_from_any_client(host, shop, thread):
    names = list("abcdef")
    async with host.serve(shop.app) as one, other_client(host, shop.app) as two:
        runs = [
            await (one, two)[index % 2].submit(plan=f'1. hold("{name}")', thread=thread)
            for index, name in enumerate(names)
        ]
        await until(lambda: shop.made)
        assert (await two.run(plan="1. echo(1)", thread=f"{thread} 2")).answer == 1
        await runs[2].cancel()
        assert (await runs[2].result()).status == "CANCELLED"
        statuses = [turn.status for turn in await one.thread(thread)]
        assert statuses == ["RUNNING"] * 2 + ["CANCELLED"] + ["RUNNING"] * 3
        for name in reversed(names):
            shop.gates[name].set()
        await asyncio.gather(*(run.result() for run in runs))
    assert shop.made == [f"{edge} {name}" for name in "abdef" for edge in ("begin", "end")]


def other_client(host, app):
    return host.serve(app) if host.name == "embedded" else host.operate()


async def test_a_double_click_is_one_turn_and_a_taken_id_blocks_nothing(host, shop, thread):
    click = {"plan": '1. refund("A-1", 5)', "thread": thread, "request_id": thread}
    async with host.serve(shop.app) as client:
        await asyncio.gather(client.run(**click), client.run(**click))
        with pytest.raises(parl.Conflict):
            await client.run(**click | {"thread": "another"})
        # As if a client had lost the reply that told it of such a conflict.
        client.transport.threads.put(parl.Turn(request_id=f"{thread} lost", thread=thread))
        await client.transport.threads.flush()
        assert (await client.run(plan="1. echo(2)", thread=thread)).answer == 2
        assert len(await client.thread(thread)) == 2
    assert shop.made == ["refund A-1 5"]


async def test_a_new_message_cancels_a_turn_that_waits_and_the_model_is_told(
    host, shop, model, thread
):
    model.says("1. finish(1)")
    async with host.serve(shop.app, **model.settings) as client:
        first = await client.submit(plan='1. refund("A-2", 89000)', thread=thread)
        await reaches(first, 1, "WAITING")
        assert (await client.run("Any news?", thread=thread)).status == "SUCCESS"
        assert (await first.result()).status == "CANCELLED"
    assert "cents=89000) cancelled" in prompt(model.requests[0]) and not shop.made
    assert "a new message came" in prompt(model.requests[0])


async def test_an_agents_run_is_a_turn_and_its_questions_see_the_thread(host, shop, model, thread):
    @shop.app.agent
    async def chat(text: str):
        return await parl.ask(text)

    model.scripts += ["Hello, Ida.", "Ida."]
    async with host.serve(shop.app, **model.settings) as client:
        for text in ("I am Ida.", "Who am I?"):
            await client.run(agent="chat", intent={"text": text}, thread=thread)
        assert [turn.agent for turn in await client.thread(thread)] == ["chat"] * 2
    assert "I am Ida." in prompt(model.requests[1]) and "Hello, Ida." in prompt(model.requests[1])


async def test_settling_a_run_corrects_its_turn(host, shop, thread):
    @shop.app.tool(idempotent=False)
    async def ship():
        raise OSError("the line dropped")

    async with host.serve(shop.app) as client:
        run = await client.submit(plan="1. ship()", thread=thread)
        await run.result()
        await run.settle(1, applied=True, output="S-1")
        ((call,),) = [turn.calls for turn in await client.thread(thread)]
    assert (call.status, call.output, call.write) == ("SUCCESS", "S-1", True)


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 257, 7])
async def test_a_bad_name_is_refused(shop, name):
    async with parl.connect(shop.app, data_dir=":memory:") as client:
        for wrong in (client.submit(plan="1. echo()", thread=name), client.thread(name)):
            with pytest.raises(parl.ConfigError, match=r"^thread: "):
                await wrong
