"""How real endpoints misbehave, played by a scripted model over HTTP."""

import asyncio
import json
import logging
import time
from contextlib import suppress

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import parl
from parl.testing import CUT, Chunk, Finish, HttpError, Pause, ScriptedModel
from parl_planner.endpoint import Endpoint
from parl_planner.model import Model
from parl_schemas.settings import Settings
from tests.harness.data import needs_data, rows
from tests.harness.waiting import PATIENCE_S, until

PLAN = '1. get_weather("Oslo")\n2. finish($1)'


@pytest.fixture
def called(app):
    called = []

    @app.tool(idempotent=True)
    async def get_weather(city: str):
        called.append(city)
        return 12

    @app.tool(idempotent=True)
    async def get_stock(symbol: str):
        called.append(symbol)

    @app.tool(idempotent=True)
    async def compare(a: int, b: int):
        return a < b

    return called


@pytest.fixture
def ask(app, called, model):
    async def ask(times=1, **settings):
        async with parl.connect(app, data_dir=":memory:", **model.settings | settings) as client:
            return [await client.run("Oslo?") for _ in range(times)][-1]

    return ask


def delta(**fields):
    return Chunk({"choices": [{"index": 0, "delta": fields}]})


async def test_a_429_is_tried_again_no_sooner_than_it_says_and_5xx_too(ask, model):
    replies = [[HttpError(429, headers={"Retry-After": "1.2"})], [HttpError(503)], PLAN]
    times = []
    model.responder = lambda request: times.append(time.monotonic()) or replies.pop(0)
    assert (await ask()).answer == 12
    assert times[1] - times[0] >= 1.2


async def test_retries_are_bounded(ask, model):
    model.scripts += [[HttpError(500, "overloaded", {"retry-after-ms": "1"})]] * 9
    assert (await ask(model_retries=3)).error.endswith("answered 500: overloaded")
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        ([asyncio.Event()], "sent nothing for 0.5 s"),
        ([Pause(0.1), Chunk({"choices": []})] * 600, "sent nothing for 0.5 s"),
        ([CUT], "broke off"),
        ([Chunk({"error": {"message": "upstream died"}})], "broke off: upstream died"),
        ([Finish("abort")], "stopped early: abort"),
    ],
    ids=["stall", "stall with pings", "cut", "error event", "aborted"],
)
async def test_a_stream_that_breaks_runs_nothing_half_written(
    ask, called, model, monkeypatch, trouble, error
):
    # The SDK has the same limit for the reply's headers, where it must not pass.
    patient = openai.Timeout(PATIENCE_S)
    monkeypatch.setattr("parl_planner.model.openai.Timeout", lambda *_, **__: patient)
    model.says('1. get_weather("Os', *trouble)
    outcome = await ask(
        model_timeout_ms=500 if "sent nothing" in error else 60_000, plan_attempts=1
    )
    assert error in outcome.error and called == []


async def test_reasoning_is_never_read_as_plan_and_empty_choices_are_passed_over(
    ask, called, model
):
    thoughts = [delta(**{key: '1. get_stock("X")\n'}) for key in ("reasoning", "reasoning_content")]
    odd = [Chunk({"choices": []}), Chunk({"choices": None}), Chunk({"choices": [{"delta": None}]})]
    model.says(*odd, *thoughts, PLAN)
    assert ((await ask()).answer, called) == (12, ["Oslo"])


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ([delta(refusal="I can't "), delta(refusal="help.")], "refused: I can't help."),
        ([Finish("content_filter")], "was stopped by its content filter"),
        ([HttpError(400, "max_tokens is too large")], "answered 400: max_tokens is too large"),
    ],
)
async def test_a_refusal_is_final(ask, model, script, error):
    model.says(*script)
    assert (await ask(model_max_tokens=9)).error.endswith(error)
    assert len(model.requests) == 1


async def test_an_answer_cut_at_the_token_limit_says_so(ask, model):
    model.says("1. join()")
    model.says("Oslo is", Finish("length"))
    outcome = await ask()
    assert outcome.answer == "Oslo is" and "token limit" in outcome.notes[0]


async def test_refused_parameters_are_adapted_once(ask, model):
    for complaint in (
        "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens'.",
        "Unsupported value: 'temperature' does not support 0.2 with this model.",
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
        "Unrecognized request argument supplied: stream_options",
    ):
        model.says(HttpError(400, complaint))
    model.scripts += [PLAN, PLAN]
    options = '{"reasoning_effort": "low"}'
    outcome = await ask(2, model_temperature=0.2, model_max_tokens=99, model_options=options)
    last = model.requests[-1]
    assert (outcome.answer, len(model.requests)) == (12, 6)
    assert {message["role"] for message in last.pop("messages")} == {"user", "assistant"}
    rest = {"max_completion_tokens": 99, "reasoning_effort": "low"}
    assert last == {"model": "scripted", "stream": True, **rest}


@pytest.mark.parametrize("key", ["sk-hunter2\n", "sk-hunter2\nx", "sk-hunter2é"])
async def test_a_key_reaches_neither_the_log_nor_the_outcome(ask, model, key, caplog):
    caplog.set_level(logging.DEBUG)
    model.says(HttpError(401, "Incorrect API key provided: sk-hunter2"))
    outcome = await ask(model_api_key=key)
    assert "API key" in outcome.error
    assert "hunter2" not in outcome.model_dump_json() + caplog.text


@pytest.mark.parametrize(
    ("owner", "settings", "field"),
    [
        ("llamacpp", {}, "grammar"),
        ("vllm", {}, "structured_outputs"),
        ("library", {}, None),
        ("library", {"model_grammar": "vllm"}, "structured_outputs"),
        ("llamacpp", {"model_grammar": "none"}, None),
        ("llamacpp", {"model_spelling": "native"}, "tools"),
    ],
)
async def test_a_grammar_is_sent_where_it_is_offered_and_never_trusted(ask, owner, settings, field):
    async with ScriptedModel(
        '{"name": "get_wether", "arguments": {}}', PLAN, owned_by=owner
    ) as model:
        outcome = await ask(**model.settings, **settings)
    sent = model.requests[0].keys() - {"model", "messages", "stream", "stream_options"}
    assert sent == {field} - {None}
    assert field is None or "get_weather" in json.dumps(model.requests[0][field])
    assert outcome.answer == 12 and "no tool named get_wether" in outcome.notes[0]


@pytest.mark.parametrize(
    "script", [[HttpError(400, "Failed to parse grammar")], [delta(reasoning_content=PLAN)]]
)
async def test_a_grammar_that_does_not_work_is_left_out(ask, model, script):
    model.scripts += [script, PLAN]
    assert (await ask(model_grammar="llama.cpp")).answer == 12
    assert ["grammar" in request for request in model.requests] == [True, False]


async def test_a_native_stream_that_dies_after_the_name_runs_nothing(ask, called, model):
    name = {"index": 0, "id": "x", "function": {"name": "get_weather", "arguments": ""}}
    model.says(delta(tool_calls=[name]), CUT)
    model.says("Sorry.")
    outcome = await ask(model_spelling="native")
    assert (outcome.answer, outcome.steps, called) == ("Sorry.", {}, [])


@needs_data
async def test_the_streams_recorded_from_llama_cpp(ask, called, model):
    expected = {
        ("stock", "no_usage"): ["Madrid", "Lisbon"],
        ("hermes", "auto"): ["Oslo"],
        ("hermes", "required"): ["Oslo"],
        ("hermes", "two_tools"): ["Berlin", "TSLA"],
        ("hermes", "twoshot_text"): ["Oslo", "Cairo"],
    }
    recorded = rows("model-output/native_tool_streams.jsonl")
    assert len(recorded) == 11
    for row in recorded:
        called.clear()
        model.scripts = [list(map(Chunk, row["chunks"])), "Done."]
        calls = expected.get((row["template"], row["case"]), [])
        deltas = [choice["delta"] for chunk in row["chunks"] for choice in chunk["choices"]]
        said = "".join(delta.get("content") or "" for delta in deltas).strip()
        outcome = await ask(model_spelling="native")
        gets = [step for step in outcome.steps.values() if step.tool != "compare"]
        assert [value for step in gets for value in step.args.values()] == calls
        assert (sorted(called), outcome.answer) == (sorted(calls), "Done." if calls else said)


async def test_a_call_starts_while_the_next_still_streams(ask, called, model):
    city = "".join(f'{n} "$1" \\ 成\n' for n in range(800))
    text = json.dumps({"city": city})
    assert len(text) > 10_000

    def fragment(index, **function):
        return delta(tool_calls=[{"index": index, "function": function}])

    model.says(
        fragment(0, name="get_stock", arguments='{"symbol": "X"}'),
        fragment(1, name="get_weather"),
        lambda: until(lambda: called),
        *(fragment(1, arguments=text[at : at + 3]) for at in range(0, len(text), 3)),
    )
    model.says("Done.")
    assert ((await ask(model_spelling="native")).answer, called) == ("Done.", ["X", city])


@pytest.mark.parametrize(
    ("url", "base", "is_sent"),
    [
        (None, None, True),
        ("https://api.openai.com/v1/", None, True),
        ("https://eu.api.openai.com/v1", None, True),
        ("http://127.0.0.1:1/openai/", "http://127.0.0.1:1/openai", True),
        ("http://127.0.0.1:1/other", "http://127.0.0.1:1/openai", False),
        ("http://127.0.0.1:2/v1", None, False),
        ("http://api.openai.com/v1", None, False),
        ("https://api.openai.com.example.com/v1", None, False),
    ],
)
async def test_openais_key_goes_only_to_its_own_endpoint(monkeypatch, url, base, is_sent):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    if base is not None:
        monkeypatch.setenv("OPENAI_BASE_URL", base)
    model, sent = Model(Settings(model="m", model_url=url, model_retries=0)), []

    async def unsent(request, **options):  # Nothing leaves this process.
        sent.extend(request.headers.values())
        raise OSError

    monkeypatch.setattr(model._client._client, "send", unsent)
    with suppress(OSError):
        await model.ping()
    assert sent and any("private" in value for value in sent) is is_sent
    assert ("Bearer private-API_KEY" in sent) is is_sent


async def test_content_may_be_a_list_of_parts_with_thinking_among_them(ask, called, model):
    def parts(text):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": '1. get_stock("X")'}]}
        return delta(content=[thinking, {"type": "reasoning", "text": "Hm."}, {"text": text}])

    model.says(parts('1. get_weather("Oslo")'), delta(content=[{"type": "text", "text": "\n"}]))
    model.says(parts("It is "), "12.")
    assert ((await ask()).answer, called) == ("It is 12.", ["Oslo"])


async def test_the_older_function_call_is_a_call(ask, called, model):
    name, arguments = {"name": "get_weather"}, {"arguments": '{"city": "Oslo"}'}
    model.says(delta(function_call=name), delta(function_call=arguments), Finish("function_call"))
    model.says("Done.")
    assert ((await ask(model_spelling="native")).answer, called) == ("Done.", ["Oslo"])


@pytest.mark.parametrize(
    "script",
    [
        HttpError(429, "You exceeded your quota", code="insufficient_quota"),
        HttpError(429, "No quota", {"retry-after-ms": "1"}, "project_spend_limit_exceeded"),
        Chunk({"error": {"message": "No quota", "type": "insufficient_quota"}}),
    ],
)
async def test_an_account_with_no_credit_is_not_asked_again(ask, model, script):
    model.scripts += [[script], PLAN]
    error = (await ask()).error
    assert "no credit left" in error and error.endswith("quota") and len(model.requests) == 1


@pytest.mark.parametrize("end", ["", "/", "/chat/completions"])
async def test_a_urls_query_goes_with_every_request_and_into_no_error(end):
    asked, query = [], "api-version=2024-10-21&sig=hunter%2B2&tag=a&tag=b"

    async def refuse(request):
        asked.append(request.raw_path)
        return web.json_response({"error": {"message": "no"}}, status=404)

    site = web.Application()
    site.router.add_route("*", "/{path:.*}", refuse)
    async with TestServer(site) as server:
        url = f"http://127.0.0.1:{server.port}/openai/deployments/d{end}?{query}"
        model = Model(Settings(model="m", model_url=url))
        await model.has_grammars()
        error = await model.ping()
        await model.close()
    assert asked == [f"/openai/deployments/d/{p}?{query}" for p in ("models", "chat/completions")]
    assert error.endswith("/openai/deployments/d/ answered 404: no")


async def test_azure_is_known_by_its_host_and_gets_its_key_as_it_wants_it(monkeypatch):
    url = "https://mine.openai.azure.com/openai/deployments/d?api-version=1"
    assert Endpoint.of(url)[2:] == ("mine.openai.azure.com", 443, "azure.ai.openai")
    model, sent = Model(Settings(model="m", model_url=url, model_api_key="k", model_retries=0)), {}

    async def unsent(request, **options):  # Nothing leaves this process.
        sent.update(request.headers)
        raise OSError

    monkeypatch.setattr(model._client._client, "send", unsent)
    with suppress(OSError):
        await model.ping()
    assert sent["api-key"] == "k"
