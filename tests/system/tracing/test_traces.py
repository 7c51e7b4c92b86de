"""One trace a run, and the log's lines of it. The model is scripted."""

import asyncio
import json
import re
from urllib.parse import urlsplit

import aiohttp
import pytest
from opentelemetry import trace

import parl
from parl.testing import Chunk, HttpError
from tests.guest.rust import rust_probe
from tests.harness.waiting import until
from tests.services.gateway.inloop import Caller
from tests.system.tracing.collector import collecting
from tests.system.wasm_agents.intents import call, child, script

CALLER = f"00-{'a1' * 16}-{'b2' * 8}-01"


@pytest.fixture
async def collector(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    async with collecting() as collector:
        yield collector


def probe(collector):
    return {"probe": {"url": f"{collector.url}/tool", "idempotent": True}}


async def test_a_run_is_one_trace_across_processes_and_into_an_http_tool(fleet, collector, model):
    model.scripts.append("1. probe()\n2. finish($1)")
    settings = {"otlp_url": collector.url, "log_format": "json", "session_timeout_ms": 6000}
    settings |= {"http": json.dumps(probe(collector)), "gateway_port": 0, **model.settings}
    names = ("orchestrator", "planner", "executor-http", "gateway")
    orchestrator, *_, gateway = await fleet.serve(*names, connect_timeout_ms=20_000, **settings)
    url = re.search(r"(http://\S+) is ready", gateway.log.read_text())[1]
    async with aiohttp.ClientSession() as session:
        caller = Caller(session, url, {"traceparent": CALLER})

        async def knows_the_tool():
            return (await caller.read("/tools"))["tools"]

        await until(knows_the_tool)
        outcome = (await caller.post("/runs?wait=true", {"question": "Go"}, "traced")).outcome()

    spans = {span.service: span for span in await collector.trace(CALLER, 4)}
    submit, run, chat, tool = (spans[name] for name in ("gateway", *names[:3]))
    assert [s.name for s in (submit, run, chat, tool)] == [
        *("submit", "run", "chat scripted", "execute_tool probe")
    ]
    assert (submit.parent, run.parent) == ("b2" * 8, submit.id)
    assert chat.parent == tool.parent == run.id
    assert outcome["answer"] == f"00-{run.trace}-{tool.id}-01"
    assert outcome["traceparent"] == f"00-{run.trace}-{run.id}-01"
    assert run.attributes["parl.request_id"] == "traced" and run.took_ns > 0

    lines = orchestrator.log.read_text().replace("orchestrator ready\n", "").splitlines()
    (line,) = [line for line in map(json.loads, lines) if line.get("request_id") == "traced"]
    assert (line["service"], line["status"], line["trace_id"]) == (names[0], "SUCCESS", run.trace)


async def test_attempts_batches_agents_and_children_are_in_their_runs_traces(app, collector):
    @app.tool(idempotent=True, backoff_ms=1, secret=["pin"])
    def flaky(pin: str, context: parl.Context):
        if context.attempt == 1:
            raise OSError(f"no line for {pin}")
        return [context.traceparent, f"{trace.get_current_span().get_span_context().span_id:016x}"]

    @app.tool(idempotent=True)
    async def double(n: int):
        return 2 * n

    @double.batch
    async def doubles(items):
        return [2 * item["n"] for item in items]

    async with parl.connect(app, data_dir=":memory:", otlp_url=collector.url) as client:
        outcome = await client.run(plan='1. flaky("7391")')
        first, second, run = await collector.trace(outcome.traceparent, 3)
        assert (first.error, second.error, run.parent) == ("OSError: no line for ***", "", "")
        assert outcome.answer == [f"00-{run.trace}-{second.id}-01", second.id]

        runs = await asyncio.gather(*(client.run(plan=f"1. double({n})") for n in range(8)))
        tools = [(await collector.trace(run.traceparent, 2))[0] for run in runs]
        assert [tool.parent for tool in tools] == [run.traceparent.split("-")[2] for run in runs]
        assert max(tool.attributes["parl.batch_size"] for tool in tools) > 1

        await client.deploy("probe", rust_probe(), version="1")
        outcome = await client.run(agent="probe", intent=script(child(call("double", n=1))))
        spans = await collector.trace(outcome.traceparent, 7)
        inner, outer = (span for span in spans if span.name == "run")
        assert inner.parent == outer.id
        assert {span.parent for span in spans if span.name == "agent turn"} == {inner.id, outer.id}

        unsampled = await client.run(plan="1. double(1)", traceparent=CALLER[:-1] + "0")
        failed = await client.run(plan="1. nothing()")
        assert "no tool named nothing" in (await collector.trace(failed.traceparent, 1))[0].error
        assert unsampled.answer == 2 and not [s for s in collector.spans if s.trace in CALLER]


async def test_a_models_span_follows_the_conventions_for_generative_ai(app, collector, model):
    usage = {"prompt_tokens": 9, "completion_tokens": 4}
    usage |= {"prompt_tokens_details": {"cached_tokens": 8}}
    usage |= {"completion_tokens_details": {"reasoning_tokens": 3}}
    model.says("1. finish(1)", Chunk({"choices": [{"finish_reason": "stop"}], "usage": usage}))
    model.says(HttpError(401))
    settings = {"model_temperature": 0.5, "model_max_tokens": 99, "otlp_url": collector.url}
    async with parl.connect(app, data_dir=":memory:", **settings, **model.settings) as client:
        outcomes = [await client.run("One?") for _ in range(2)]
        traces = [await collector.trace(outcome.traceparent, 2) for outcome in outcomes]
    good, bad = (span for spans in traces for span in spans if span.name == "chat scripted")
    reasons = good.attributes.pop("gen_ai.response.finish_reasons")
    assert [reason.string_value for reason in reasons.values] == ["stop"]
    assert good.attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert good.attributes.pop("gen_ai.response.id").startswith("reply_")
    assert good.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 99,
        "gen_ai.response.model": "scripted",
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.usage.cache_read.input_tokens": 8,
        "gen_ai.usage.reasoning.output_tokens": 3,
        "server.address": "127.0.0.1",
        "server.port": urlsplit(model.url).port,
        "parl.asked_for": "plan",
    }
    assert bad.attributes["error.type"] == "401" and "answered 401" in bad.error


async def test_without_a_collector_nothing_is_traced_and_a_dead_one_fails_no_run(app, collector):
    async with parl.connect(app, data_dir=":memory:", http=probe(collector)) as client:
        outcome = await client.run(plan="1. probe()", traceparent=CALLER)
        assert (outcome.status, outcome.answer, outcome.traceparent) == ("SUCCESS", None, None)
    async with parl.connect(app, data_dir=":memory:", otlp_url=f"{collector.url}/no") as client:
        assert (await client.run(plan="1. finish(1)")).answer == 1
    assert collector.spans == []
