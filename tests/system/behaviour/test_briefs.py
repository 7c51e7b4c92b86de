"""What a request can say besides its question, and the model's streams. The model is scripted."""

import asyncio
import json

import pytest
from pydantic import BaseModel, field_validator

import parl
from parl.testing import ScriptedModel
from tests.harness.hosts import embedded_only
from tests.harness.waiting import until


class Forecast(BaseModel):
    temp: int

    @field_validator("temp")
    @classmethod
    def _is_likely(cls, temp):
        assert temp < 100, "too hot"
        return temp


@pytest.fixture
def contexts(app):
    contexts = []

    @app.tool(idempotent=True)
    async def weather(city: str, ctx: parl.Context):
        contexts.append(dict(ctx.context))
        ctx.context.clear()
        return {"temp": 12}

    @app.tool(idempotent=False)
    async def wipe():
        raise AssertionError("it was not offered")

    return contexts


async def test_history_instructions_tools_and_context(host, app, contexts, model):
    model.scripts += ["1. wipe()", '1. weather("Oslo")\n2. weather("Rome") after $1', "Cold."]
    history = [
        {"role": "user", "content": "I live in Oslo"},
        {"role": "assistant", "content": "OK"},
    ]
    options = {"history": history, "instructions": "Be terse.", "tools": ["weather"]}
    options |= {"context": {"token": "hunter2"}, "request_id": app.name}
    async with host.serve(app, **model.settings) as client:
        outcome = await client.run("Is it cold here?", **options)
        assert await client.run("Is it cold here?", **options) == outcome
        with pytest.raises(parl.Conflict):
            await client.run("Is it cold here?", **options | {"instructions": "Be kind."})
        unknown = await client.run("Cold?", tools=["wether"])
    assert (outcome.answer, contexts) == ("Cold.", [{"token": "hunter2"}] * 2)
    assert "no tool named wipe" in outcome.notes[0]
    for request in map(json.dumps, (model.requests[0], model.requests[2])):
        assert "I live in Oslo" in request and "Be terse." in request
        assert "hunter2" not in request and "wipe" not in request
    assert unknown.error == "tools: there is no tool named wether; did you mean weather?"


@embedded_only
async def test_output_type(host, app, contexts, model):
    model.says('1. weather("Oslo")\n2. finish($1)')
    model.scripts += ['1. weather("Oslo")\n2. finish($1.temp)', '{"temp": "cold"}']
    model.scripts += ['```json\n{"temp": 12}\n```', "1. finish({'temp': 500})"]
    async with host.serve(app, **model.settings) as client:
        finished = await client.run("Oslo?", output_type=Forecast)
        joined = await client.run("Oslo?", output_type=Forecast)
        fetched = await (await client.get(joined.request_id, output_type=Forecast)).result()
        given = await client.run(plan="1. finish([1, 'a'])", output_type=list[int])
        with pytest.raises(parl.ParlError, match="too hot"):
            await client.run("Venus?", output_type=Forecast)
    assert finished.answer == joined.answer == fetched.answer == Forecast(temp=12)
    assert (finished.usage.model_calls, joined.usage.model_calls) == (1, 3)
    assert "temp: 'cold' is not of type 'integer'" in model.requests[3]["messages"][-1]["content"]
    assert given.error == "the answer does not fit output_type: [1]: 'a' is not of type 'integer'"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"history": [{"role": "tool", "content": "x"}]}, "history.0.role"),
        ({"history": "hello"}, "history"),
        ({"tools": "weather"}, "tools"),
        ({"context": {"a": object()}}, "context is not JSON"),
        ({"context": ["a"]}, "context is a dict"),
        ({"output_type": asyncio.Event}, "output_type is a Pydantic model"),
    ],
)
async def test_a_bad_option_is_named(app, options, words):
    async with parl.connect(app, data_dir=":memory:") as client:
        with pytest.raises(parl.ConfigError, match=words):
            await client.submit("Hello?", **options)


async def test_one_planner_holds_300_streams_and_a_cancel_closes_its_own(
    host, app, contexts, model
):
    go = asyncio.Event()
    model.responder = lambda request: ["1. ", go, "finish(7)"]
    async with host.serve(app, plan_silence_ms=60_000, **model.settings) as client:
        first, *rest = await asyncio.gather(*(client.submit("Wait") for _ in range(300)))
        await until(lambda: model.open_requests == 300)
        await first.cancel()
        await until(lambda: model.open_requests == 299)
        go.set()
        assert [(await run.result()).answer for run in rest] == [7] * 299
        assert (await first.result()).status == "CANCELLED"


def test_a_script_with_a_scripted_model(app, contexts):
    with ScriptedModel('1. weather("Oslo")', '{"temp": 12}') as model:
        outcome = app.run("Oslo?", output_type=Forecast, data_dir=":memory:", **model.settings)
    assert outcome.answer == Forecast(temp=12)
