"""What `add_agent` does for every framework's agent."""

import asyncio
import json

import pytest

import parl
from parl.testing import CUT, HttpError, ToolCall
from tests.harness.hosts import embedded_only
from tests.harness.waiting import reaches
from tests.system.frameworks import support
from tests.system.frameworks.support import FRAMEWORKS, KEY, PROFILES, script, text_of, tools_of

TRACK, VISIT = ("track", {"parcel": "p1"}), ("visit", {})
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def refund(cents):
    return "refund", {"order_id": "o1", "cents": cents}


@pytest.fixture
def add(app, model, shop):
    """Gives the agent's name. Topics are named after it, so no two tests share one."""

    def add(framework, output=None, options=None, **profiles):
        name, agent = f"{framework}_{app.name}", support.build(framework, model.url, shop, output)
        app.add_agent(agent, name=name, profiles=PROFILES | profiles, options=options)
        return name

    return add


def submit(client, agent, *rounds, **more):
    return client.submit(agent=agent, intent={"prompt": script(*rounds)}, **more)


async def run(client, agent, *rounds, **more):
    return await (await submit(client, agent, *rounds, **more)).result()


def stored(host):
    return support.stored(host.settings["data_dir"])


async def test_requests_and_calls_are_steps_and_a_thread_carries_the_messages(
    host, app, add, model, shop, arrived
):
    names = [add(framework) for framework in FRAMEWORKS]
    async with host.serve(app) as client:
        for name in names:
            shop.effects.clear()
            started = await submit(client, name, TRACK, refund(5), thread=name)
            events, outcome = [event async for event in started.events()], await started.result()
            assert outcome.answer == "Done: p1 is late | refunded 5", outcome.error
            assert tools_of(outcome, but="step") == "model track model refund model"
            assert (outcome.steps[4].args, outcome.steps[4].output) == (refund(5)[1], "refunded 5")
            assert outcome.usage == parl.Usage(3, 300, 4)
            assert "".join(e.text for e in events if e.kind == "text") == outcome.answer
            assert shop.effects == ["track p1", "refund o1 5"]

            assert (await run(client, name, thread=name)).answer == "Done: "
            seen = [m for m in model.requests[-1]["messages"] if m["role"] != "system"]
            roles = "user assistant tool assistant tool assistant user"
            assert [message["role"] for message in seen] == roles.split()
            assert seen[3]["tool_calls"][0]["id"] == seen[4]["tool_call_id"]
    assert not any(getattr(call, "turn", None) for call in arrived), "a call missed its instance"
    if host.name == "kafka":  # With its turns, so that it would find it among many executors too.
        records = await host.fleet.read(host.fleet.topics.tool(name))
        assert [value["type"] for _, value in records].count("call") == 6


async def test_a_call_that_finds_no_instance_replays_one(host, app, add, model, shop, forgetful):
    names = [add(framework) for framework in FRAMEWORKS]
    async with host.serve(app) as client:
        for name in names:
            await run(client, name, thread=name)
            given = {"context": {"name": "Ada"}, "thread": name}
            outcome = await run(client, name, VISIT, refund(5), VISIT, **given)
            assert outcome.answer == "Done: Ada [1] | refunded 5 | Ada [1, 2]", outcome.error
            assert {step.attempts for step in outcome.steps.values()} == {1}
            assert sum(m["role"] == "user" for m in model.requests[-1]["messages"]) == 2
    assert shop.effects == ["refund o1 5"] * 3 and len(model.requests) == 15


@embedded_only
@each_framework
class TestEachFramework:
    async def test_text_streams_before_its_reply_ends(self, host, app, add, model, framework):
        name, go_on = add(framework), asyncio.Event()
        model.says("Let me ", go_on, "look.", ToolCall(*TRACK))
        model.says("It is ", CUT)
        model.says("It is late.")
        async with host.serve(app) as client:
            text = ""
            async for event in (started := await submit(client, name)).events():
                text = (
                    ""
                    if event.kind == "restart"
                    else text + (event.text or "") * (event.kind == "text")
                )
                if text == "Let me ":
                    go_on.set()
            assert text == (await started.result()).answer == "It is late."

    async def test_calls_run_together_within_their_limit(self, host, app, add, shop, framework):
        name = add(framework, track={"idempotent": True, "max_concurrency": 2})
        pair, running, most = asyncio.Barrier(2), [], []

        async def meet():
            running.append(1)
            most.append(len(running))
            await pair.wait()
            running.pop()

        shop.on_track = meet
        async with host.serve(app) as client:
            outcome = await run(client, name, [("track", {"parcel": p}) for p in "abcd"])
        assert outcome.answer == "Done: " + " | ".join(f"{p} is late" for p in "abcd")
        assert max(most) == 2

    async def test_a_person_approves_changes_or_denies(self, host, app, add, shop, framework):
        name = add(framework, refund={"approval": "$cents > 100"})
        async with host.serve(app) as client:
            started = await submit(client, name, refund(5), refund(500), refund("900"))
            await reaches(started, 4, "WAITING")
            await started.approve(4, args={"cents": 200})
            await reaches(started, 6, "WAITING")
            await started.deny(6, reason="too much")
            answer = (await started.result()).answer
        assert answer.startswith("Done: refunded 5 | refunded 200 | ") and "too much" in answer
        assert shop.effects == ["refund o1 5", "refund o1 200"]

    async def test_a_failed_run_undoes_only_what_was_done(self, host, app, add, model, framework):
        name, undone = add(framework, refund={"undo": "recharge"}), []
        app.add(lambda args, output: undone.append(output), name="recharge", idempotent=False)
        model.scripts += [[ToolCall(*refund(n))] for n in (-1, 5)] + [[HttpError(400, "bad")]]
        async with host.serve(app) as client:
            outcome = await run(client, name, thread="t")
            assert "cents must be positive" in text_of(model.requests[1]["messages"][-1])
            assert [outcome.steps[n].status for n in (2, 4, 5)] == ["FAILED", "UNDONE", "FAILED"]
            assert outcome.steps[5].attempts == 1 and undone == ["refunded 5"]
            await run(client, name, thread="t")
        assert "is UNDONE" in text_of(model.requests[-1]["messages"][-2])

    async def test_a_write_that_breaks_off_is_not_tried_again(
        self, host, app, add, shop, framework
    ):
        name = add(framework)
        async with host.serve(app) as client:
            outcome = await run(client, name, refund(13), refund(13))
        assert (outcome.error_code, shop.effects) == ("write_in_doubt", ["refund o1 13"])

    async def test_a_write_in_doubt_is_looked_up(self, host, app, add, shop, framework):
        name = add(framework, refund={"verify_after_ms": 0})
        app.verify(f"{name}.refund")(lambda cents: f"found {cents}")
        async with host.serve(app) as client:
            outcome = await run(client, name, refund(13))
        assert (outcome.answer, shop.effects) == ("Done: found 13", ["refund o1 13"]), outcome.error

    async def test_a_rerun_goes_on_from_the_failure(self, host, app, add, model, shop, framework):
        name = add(framework)
        model.scripts += [[ToolCall(*refund(5))], [HttpError(400)]]
        async with host.serve(app) as client:
            failed = await submit(client, name, refund(5))
            assert (await failed.result()).status == "FAILED"
            again = await client.rerun(failed)
            assert (await again.result()).answer == "Done: refunded 5"
            assert (await again.check(app)).fits
        assert shop.effects == ["refund o1 5"] and len(model.requests) == 3

    async def test_arguments_that_do_not_fit_go_back_to_the_model(self, host, app, add, framework):
        name = add(framework)
        async with host.serve(app) as client:
            outcome = await run(client, name, refund("many"), refund("5"))
        assert outcome.answer.endswith("| refunded 5"), outcome.error

    async def test_the_agent_still_runs_without_parl(self, host, app, model, shop, framework):
        app.add_agent(agent := support.build(framework, model.url, shop), name="a")
        async with host.serve(app) as client:
            await run(client, "a", refund(5))
        if framework == "pydantic_ai":
            await agent.run(script(refund(6)), deps=support.Customer())
        elif framework == "openai_agents":
            await support.agents.Runner.run(agent, script(refund(6)))
        else:
            await agent.ainvoke({"messages": [script(refund(6))]})
        assert shop.effects == ["refund o1 5", "refund o1 6"]

    async def test_typed_output(self, host, app, add, model, framework, forgetful):
        name = add(framework, support.Verdict)
        tool = {"pydantic_ai": "final_result", "langchain": "Verdict"}.get(framework)
        model.says(ToolCall(tool, {"late": True}) if tool else '{"late":  true}')
        async with host.serve(app) as client:
            started = await submit(client, name, output_type=support.Verdict)
            events = [event async for event in started.events()]
            assert (await started.result()).answer == support.Verdict(late=True)
        assert json.loads(events[-2].text) == {"late": True}

    async def test_a_sub_agents_requests_and_calls_are_steps(
        self, host, app, model, shop, framework, forgetful
    ):
        agent = support.delegating(framework, model.url, shop)
        app.add_agent(agent, name="desk", profiles={"refund": {"approval": "$cents > 5"}})
        asks = [("ask", {"input": script(refund(cents))}) for cents in (5, 6)]
        async with host.serve(app) as client:
            text, started = "", await submit(client, "desk", asks)
            async for event in started.events():
                text += event.text if event.kind == "text" else ""
                if event.waits_for:
                    await started.approve(event.step)
            outcome = await started.result()
        assert text == outcome.answer == "Done: Done: refunded 5 | Done: refunded 6", outcome.error
        assert sorted(tools_of(outcome, but="step").split()) == ["model"] * 6 + ["refund"] * 2
        assert len(model.requests) == outcome.usage.model_calls == 6 and len(shop.effects) == 2

    async def test_keys_and_secrets_stay_out(self, host, app, add, model, framework):
        name = add(framework, track={"idempotent": True, "secret": ["parcel"]})
        model.says(HttpError(401, f"the key {KEY} is wrong"))
        async with host.serve(app) as client:
            refused = await run(client, name)
            started = await submit(client, name, ("track", {"parcel": "hush-1234"}), thread="t")
            shown = [event async for event in started.events()], await client.thread("t")
        assert "is wrong" in refused.error and KEY not in stored(host)
        assert shown[1][0].messages.items
        assert "hush-1234" not in "".join(each.model_dump_json() for part in shown for each in part)

    async def test_fifty_turns_store_each_message_once(self, host, app, add, model, framework):
        limits = {"usage_limits": support.pydantic_ai.UsageLimits(request_limit=51)}
        name = add(
            framework,
            None,
            {"pydantic_ai": limits, "openai_agents": {"max_turns": 51}}.get(framework),
        )
        model.scripts += [[ToolCall("track", {"parcel": f"p{n}-"})] for n in range(50)] + ["Late."]
        async with host.serve(app) as client:
            assert (await run(client, name)).answer == "Late."
            assert (
                len({m.get("tool_call_id") for m in model.requests[-1]["messages"]} - {None}) == 50
            )
            model.scripts += [[ToolCall(*TRACK)], "Late."]
            for _ in range(3):
                await run(client, name, thread="t")
        log = stored(host)
        assert {log.count(f"p{n}- is late") for n in range(50)} == {1}
        # As its step's result, and in what its run adds to the thread. Later turns have no copy.
        assert log.count("p1 is late") == 2


@embedded_only
async def test_budgets_and_lists_of_tools_hold(host, app, add, shop):
    name = add("pydantic_ai")
    async with host.serve(app, tenants={"acme": {"tools": [name]}}) as client:
        spent = await run(client, name, TRACK, TRACK, max_tokens=150)
        assert (spent.error_code, spent.usage.model_calls) == ("out_of_tokens", 2)
        limited = await run(client, name, TRACK, refund(5), tools=[f"{name}.track"])
        assert f"may not call {name}.refund" in limited.error
        assert (await run(client, name, TRACK, tenant="acme")).status == "SUCCESS"
        for tenant in ("default", "acme"):
            offered = await client.tool_definitions("responses", tenant=tenant)
            assert [tool["name"] for tool in offered] == [name]
        planned = await client.run(plan=f'1. {name}.refund(order_id="o1", cents=5)')
        assert f"only the agent {name} can call" in planned.error
        assert (await client.run(plan=f'1. {name}(prompt="[]")\n2. finish($1)')).answer == "Done: "
    assert not any(effect.startswith("refund") for effect in shop.effects)


@embedded_only
async def test_a_thread_outlives_long_turns_other_frameworks_and_erasing(host, app, add, model):
    first, second = add("pydantic_ai"), add("langchain")
    model.scripts += ["long " * 90_000, "Private.", "Third."]
    async with host.serve(app) as client:
        assert "its thread keeps only" in (await run(client, first, thread="t")).notes[0]
        await run(client, first, thread="t", request_id="private")
        await run(client, second, thread="t")
        await client.forget(request_id="private")
        await run(client, first, thread="t")
    said = [
        [text_of(m)[:8] for m in r["messages"] if m["role"] == "assistant"] for r in model.requests
    ]
    assert said[2:] == [["long lon", "Private."], ["long lon", "Third."]]


@embedded_only
async def test_a_context_is_checked_or_made_by_a_function(host, app, add, model, shop):
    name, agent = add("openai_agents"), support.build("pydantic_ai", model.url, shop)
    app.add_agent(agent, name="own", context=lambda run: support.Customer(run.tenant))
    async with host.serve(app) as client:
        assert (await run(client, "own", VISIT)).answer == "Done: default [1]"
        misfit = await run(client, name, context={"name": 7})
    assert "context does not fit: name" in misfit.error


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"name": None}, "has no name"),
        ({"name": "taken"}, "already has a tool named taken"),
        ({"profiles": {"refnd": {}}}, "no tool named refnd; did you mean refund"),
        ({"profiles": {"refund": True}}, "a dict of dicts"),
        ({"profiles": {"refund": {"aproval": True}}}, "did you mean approval"),
        ({"profiles": {"refund": {"approval": "$cnts > 1"}}}, "cnts"),
        ({"profiles": {"visit": {"idempotent": True, "coalesce": True}}}, "can't have coalesce"),
        ({"options": {"usage_limit": 1}}, "did you mean usage_limits"),
        ({"options": {"message_history": []}}, "not one that PARL can pass on"),
        ({"context": {"name": "Ada"}}, "context is a function"),
    ],
)
def test_a_wrong_declaration_is_refused(app, shop, given, error):
    app.add(lambda: 1, name="taken", idempotent=True)
    agent = support.build("pydantic_ai", "http://127.0.0.1:1", shop)
    with pytest.raises(parl.ConfigError, match=error):
        app.add_agent(agent, **{"name": "support"} | given)
    assert len(app.tools()) == 1


def test_only_a_frameworks_agent_is_taken(app):
    with pytest.raises(parl.ConfigError, match="not function; for a function, use @app"):
        app.add_agent(refund)
