import asyncio
import json

import pytest
from aiohttp import web

import parl
from parl_schemas.errors import ConfigError
from tests.guest.rust import rust_probe
from tests.harness.waiting import reaches, until
from tests.system.wasm_agents.intents import do

OSLO = '1. weather("Oslo")\n2. finish($1)'


@pytest.fixture
def connect(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("parl_orchestrator.indexing.local._GRACE_MS", 25_000)
    return lambda **more: parl.connect(shop, **{"data_dir": tmp_path, "embedder": "local"} | more)


async def like(client, text, limit=1, **more):
    return [run.request_id for run in await client.runs(like=text, limit=limit, **more)]


async def test_a_run_is_found_by_question_argument_or_error(connect, model, tmp_path):
    model.says(OSLO)
    async with connect(**model.settings) as client:
        await client.run("Do I need a coat in Norway?", request_id="coat")
        await client.run(plan='1. weather("Lima")', request_id="lima")
        await client.run(plan='1. stock("kettle")', request_id="kettle")
        assert await like(client, "flooded warehouse") == ["kettle"]
    async with parl.connect(data_dir=tmp_path, embedder="local") as client:
        assert await like(client, "norway coats") == ["coat"]
        assert await like(client, "lima") == ["lima"]
        assert await like(client, "lima", status=parl.Status.FAILED) == ["kettle"]
        assert await like(client, "lima", tenant="acme") == []


async def test_an_agents_run_is_found_by_its_intent(connect):
    async with connect() as client:
        await client.deploy("probe", rust_probe(), version="1")
        for word in ("lighthouse", "glacier", "orchard"):
            await client.run(agent="probe", intent=do("echo", word=word), request_id=word)
        assert await like(client, "glacier") == ["glacier"]


async def test_an_unfinished_run_is_indexed_once_for_each_change(connect, embedder):
    async with connect(**embedder.settings, index_interval_ms=10) as client:
        for id in ("first", "second"):
            run = await client.submit(plan=f'1. refund("{id}")', request_id=id)
            await until(lambda id=id: f"WAITING\nrefund {id}" in embedder.texts)
        await until(lambda: like(client, "money"))
        await run.approve(1)
        await until(lambda: "SUCCESS\nrefund second" in embedder.texts)
    assert embedder.texts.count("WAITING\nrefund first") == 1


async def test_what_was_missed_is_indexed_from_the_journal(connect, embedder):
    async with connect(embedder=None) as client:
        await asyncio.gather(*(client.run(plan=f'1. weather("c{n}")') for n in range(70)))
    embedder.reply = lambda: web.Response(status=503)
    async with connect(**embedder.settings, drain_timeout_ms=0) as client:
        assert (await client.run(plan=OSLO)).answer == 12
        await until(lambda: embedder.requests)
    embedder.reply = None
    for _ in range(2):
        embedder.requests.clear()
        async with connect(**embedder.settings) as client:

            async def all_found():
                return len(await like(client, "rain", 99)) == 71

            await until(all_found)
    assert set(embedder.texts) == {"rain"}  # The second time, nothing was embedded again.


async def test_no_secret_argument_reaches_the_embedder(connect, shop, model, embedder, tmp_path):
    @shop.tool(idempotent=False, approval=True, secret=["pin"])
    async def unlock(door: str, pin: str):
        return pin

    planned = asyncio.Event()
    model.says(planned, '1. unlock("cellar", "hunter2")\n2. weather($1)\n3. finish($2)')
    model.says(OSLO)
    async with connect(**embedder.settings, **model.settings, index_interval_ms=10) as client:
        run = await client.submit("Open the cellar with hunter2")
        await until(lambda: embedder.texts)
        planned.set()
        await reaches(run, 1, "WAITING")
        await until(lambda: "WAITING\nunlock\nweather" in embedder.texts)
        await run.approve(1)
        await run.result()
        await client.run(plan="1. unlock(pin=hunter2 +)")
        await client.run(plan='1. stock("hunter2")\n2. unlock("a", "hunter2") after $1')
        await client.run("Is Oslo cold?")
        await until(lambda: "Is Oslo cold?" in embedder.texts)
    assert "SUCCESS\nunlock cellar ***\nweather ***" in embedder.texts
    assert "hunter2" not in json.dumps(embedder.requests)
    assert b"hunter2" not in (tmp_path / "similar.sqlite").read_bytes()


@pytest.mark.parametrize(("count", "spelling"), [(0, "numbered"), (2, "numbered"), (2, "native")])
async def test_the_planner_sees_the_tenants_plans_that_worked(connect, model, count, spelling):
    async def prompt(question, *replies, **options):
        before = len(model.requests)
        model.scripts = list(replies or [OSLO])
        await client.run(question, **options)
        await like(client, question)
        return model.requests[before]["messages"][-1]["content"]

    async with connect(**model.settings) as client:
        await prompt("How warm is Oslo today?", f"<think>hmm</think>{OSLO}")
        await prompt("How warm is the kettle today?", '1. stock("kettle")\n2. join()', "No idea.")
    more = {"plan_examples": count, "plan_examples_timeout_ms": 60_000, "model_spelling": spelling}
    async with connect(**model.settings, **more) as client:
        shown = await prompt("How warm is Lima today?")
        assert (f'For "How warm is Oslo today?":\n{OSLO}' in shown) == bool(count)
        assert "kettle" not in shown and "hmm" not in shown
        assert "Oslo" not in await prompt("How warm is Lima today?", tenant="acme")
        assert "Oslo" not in await prompt(
            "How warm is Lima today?", "1. finish(1)", tools=["stock"]
        )


async def test_a_silent_index_delays_one_run_and_fails_none(
    connect, model, embedder, caplog, monkeypatch
):
    monkeypatch.setattr("parl_planner.examples._PAUSE_S", 600)
    embedder.gate, model.responder = asyncio.Event(), lambda body: OSLO
    more = {"plan_examples": 2, "plan_examples_timeout_ms": 20, "drain_timeout_ms": 0}
    async with connect(**embedder.settings, **model.settings, **more) as client:
        outcomes = [await client.run(f"question {n}") for n in range(3)]
    assert [outcome.answer for outcome in outcomes] == [12] * 3
    assert caplog.text.count("planning with no examples") == 1


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"embedder": "locl"}, "embedder: expected `local`, or a model and embedder_url"),
        ({"embedder_url": "127.0.0.1:1"}, "embedder_url: expected a URL"),
        ({"embedder": None, "plan_examples": 1}, "plan_examples needs an embedder"),
        ({"embedder": None}, "runs are not indexed"),
    ],
)
async def test_a_wrong_setting_is_named(connect, settings, error):
    with pytest.raises(ConfigError, match=error):
        async with connect(**settings) as client:
            await like(client, "rain")
