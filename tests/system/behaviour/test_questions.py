"""A question becomes a streamed plan, calls and an answer. The model here is scripted."""

import asyncio

import pytest

import parl
from parl.testing import CUT, Finish, HttpError
from tests.harness.hosts import embedded_only
from tests.harness.waiting import statuses, until


@pytest.fixture
def asked(app):
    asked = []

    @app.tool(idempotent=True)
    async def weather(city: str) -> dict:
        """Current weather in a city."""
        asked.append(city)
        if city == "Atlantis":
            raise parl.PermanentError("no station")
        return {"temp": 12 if city == "Oslo" else 25}

    return asked


def last_message(request):
    return request["messages"][-1]["content"]


async def test_a_call_starts_while_the_model_pauses_after_its_line(host, app, asked, model):
    model.says(
        '1. weather("Oslo")\n', lambda: until(lambda: asked), '2. weather("Rome")\n3. join()'
    )
    model.says("Oslo ", "is colder.")
    async with host.serve(app, **model.settings) as client:
        run = await client.submit("Is it colder in Oslo or Rome?")
        events = [event async for event in run.events()]
        outcome = await run.result()

    assert (outcome.status, outcome.answer) == ("SUCCESS", "Oslo is colder.")
    assert outcome.usage == parl.Usage(model_calls=2, prompt_tokens=200, completion_tokens=4)
    planning, joining = map(last_message, model.requests)
    assert "- weather(city: string): Current weather in a city." in planning
    assert planning.endswith("Is it colder in Oslo or Rome?")
    assert '2. weather(city="Rome") returned {"temp": 25}' in joining
    assert [e.seq for e in events] == list(range(len(events)))
    assert [e.status for e in events if e.step == 1] == ["NOT_STARTED", "RUNNING", "SUCCESS"]
    assert [e.text for e in events if e.kind == "text"] == ["Oslo ", "is colder."]
    assert (events[-1].kind, events[-1].status) == ("end", "SUCCESS")


async def test_the_answer_streams_before_it_is_whole(host, app, asked, model):
    heard = asyncio.Event()
    model.says("No tool is needed.")
    model.says("Hello", heard, " there")
    async with host.serve(app, **model.settings) as client:
        run = await client.submit("Greet me")
        async for event in run.events():
            if event.text == "Hello":
                heard.set()
        assert (await run.result()).answer == "Hello there"


@embedded_only
async def test_finish_needs_no_joiner_unless_what_it_needs_failed(host, app, asked, model):
    model.says('1. weather("Oslo")\n2. weather("Atlantis")\n3. finish($1.temp)')
    model.says('1. weather("Atlantis")\n2. finish($1.temp)')
    model.says("Atlantis has no station.")
    async with host.serve(app, **model.settings) as client:
        first, second = await client.run("Oslo?"), await client.run("Atlantis?")
    assert (first.answer, first.usage.model_calls) == (12, 1)
    assert (second.status, second.answer) == ("SUCCESS", "Atlantis has no station.")
    assert 'failed: "PermanentError: no station"' in last_message(model.requests[2])


async def test_a_broken_stream_is_asked_again_and_finished_calls_are_kept(host, app, asked, model):
    model.says('1. weather("Oslo")\n2. weat', lambda: until(lambda: asked), CUT)
    model.says('1. weather("Rome")\n2. weather(city="Oslo")\n3. finish([$1.temp, $2.temp])')
    async with host.serve(app, **model.settings) as client:
        outcome = await client.run("Rome and Oslo?")
    assert (outcome.answer, asked) == ([25, 12], ["Oslo", "Rome"])


async def test_a_model_that_thinks_for_long_is_not_taken_for_dead(host, app, asked, model):
    model.says("Hm.\n", lambda: asyncio.sleep(4.3), '1. weather("Oslo")\n2. finish($1.temp)')
    async with host.serve(app, plan_silence_ms=4000, **model.settings) as client:
        outcome = await client.run("Oslo?")
    assert (outcome.answer, len(model.requests)) == (12, 1)


@embedded_only
@pytest.mark.parametrize(
    ("scripts", "error"),
    [
        ([['1. weather("Oslo")\n', Finish("length")]] * 3, "cut off at the model's token limit"),
        ([['1. wether("Oslo")']] * 3, "did you mean weather? (after 2 repairs)"),
        ([[HttpError(401, "bad key\nscripted-key")]], "answered 401: bad key [the API key]"),
        ([["1. wea", CUT]] * 4, "(after 4 attempts)"),
        ([["1. join()"], [" "]], "the model gave an empty answer"),
    ],
)
async def test_what_a_model_gets_wrong_fails_the_run(host, app, asked, model, scripts, error):
    model.scripts += scripts
    async with host.serve(app, **model.settings) as client:
        outcome = await client.run("Oslo?")
    assert outcome.status == "FAILED"
    assert error in outcome.error


@embedded_only
async def test_an_unreachable_model_is_one_line(host, app, asked):
    async with host.serve(app, model="m", model_url="http://127.0.0.1:1/v1") as client:
        outcome = await client.run("Oslo?")
    expected = "the model m at http://127.0.0.1:1/v1/ can't be reached; check PARL_MODEL_URL"
    assert (outcome.error, statuses(outcome)) == (expected, {})


async def test_a_question_with_no_model_says_what_to_set(host, app, asked):
    async with host.serve(app) as client:
        assert "set PARL_MODEL" in (await client.run("Oslo?")).error
