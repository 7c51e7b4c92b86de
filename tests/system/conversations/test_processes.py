"""Real processes: the command line, kills, retention, and the example's server."""

import asyncio
import json
import re

import aiohttp
import pytest
import redis as redis_client

import parl
from parl_infra.tasks import now_ms
from tests.cli.shell import Shell
from tests.harness.waiting import reaches, until
from tests.system.conversations import served

APP = "tests.system.conversations.served:app"


async def test_the_command_line(tmp_path, model, monkeypatch):
    async def run(*words, code=0, **options):
        return await asyncio.to_thread(shell.parl(*words, **options).ends, code)

    monkeypatch.chdir(tmp_path)
    model.says('1. ask_user("How much?", schema={"type": "integer"})\n2. charge($1)\n3. finish($2)')
    with Shell(tmp_path, fork=True, app=APP, **model.settings) as shell:
        asked = await run("ask", "Pay", "--thread", "t", "--interactive", stdin="lots\n7\n")
        assert asked.err.count("How much?") == 2 and asked.out.endswith("\n7\n")
        spent = await run("ask", "More", "--thread", "t", "--max-tokens", 5, code=1)
        assert "(max_tokens)" in spent.err
        assert "[models.nosuch]" in (await run("ask", "Hi", "--model", "nosuch", code=1)).err

        plan = '1. ask_user("How much?", choices=[2000])\n2. charge($1)\n3. ship() after $2'
        waiting = shell.exec(plan, "--request-id", "r", "--thread", "t", app=APP)
        await asyncio.to_thread(waiting.prints, "parl respond r 1 ANSWER")
        waiting.kill()
        assert "waits for approval" in (await run("respond", "r", 1, "2000")).out
        approved = await run("approve", "r", 2, "--args", '{"cents": 1500}', "--by", "Ida")
        assert "decided by Ida" in approved.out and "waits for a settlement" in approved.out
        assert ": SUCCESS" in (await run("settle", "r", 3, "--applied")).out

        assert (await run("thread", "t")).out.count("SUCCESS") == 7
        assert len((await run("runs", "--thread", "t", "--json")).json()) == 3
        await run("forget", "--thread", "t")
        assert (await run("thread", "t", "--json")).json() == []
    assert served.effects() == ["charge 7", "charge 1500"]


@pytest.mark.parametrize("die", ["before", "after"])
def test_the_next_turn_takes_up_one_that_was_killed_in_its_write(tmp_path, monkeypatch, die):
    monkeypatch.chdir(tmp_path)
    with Shell(tmp_path, fork=True) as shell:
        shell.exec(f'1. charge(1, "{die}")', "--thread", "t", app=APP).ends(9)
        shell.exec("1. charge(2)", "--thread", "t", app=APP).ends()
        turns = shell.parl("thread", "t", "--json").json()
    assert served.effects() == ["charge 1", "charge 2"] and [t["answer"] for t in turns] == [1, 2]


async def test_a_thread_on_kafka_outlives_kills_an_emptied_redis_and_its_runs(fleet, monkeypatch):
    monkeypatch.chdir(fleet.directory)
    fleet.settings |= {"retention_ms": 4000, "lease_ms": 500, "partitions": 2}
    orchestrator, executor = await fleet.serve("orchestrator", "executor-python", app=APP)
    async with fleet.connect(connect_timeout_ms=20_000) as client:
        plans = ['1. charge(1, "after")', "1. charge(2)", '1. ask_user("Three?")\n2. charge($1)']
        runs = [await client.submit(plan=plan, thread="t") for plan in plans]
        await until(served.effects)
        for service in (orchestrator, executor):
            service.kill()
        with redis_client.Redis.from_url(fleet.settings["redis"]) as redis:
            redis.delete(*redis.keys(f"{fleet.topics.prefix}:*"))
        await fleet.serve("orchestrator", "executor-python", app=APP)
        await reaches(runs[2], 1, "WAITING")
        await runs[2].respond(1, 3)
        ended_at = (await runs[2].result()).ended_at
        assert served.effects() == ["charge 1", "charge 2", "charge 3"]

        await until(lambda: now_ms() > ended_at + 4100)
        assert await client.runs(thread="t") == []
        assert [turn.answer for turn in await client.thread("t")] == [1, 2, 3]
        with pytest.raises(parl.UnknownRun, match="name the thread too"):
            await client.forget(request_id=runs[0].request_id)
        await client.forget(thread="t", request_id=runs[0].request_id)
        assert [turn.answer for turn in await client.thread("t")] == [2, 3]


async def test_an_embedded_turn_outlives_its_run_and_then_expires(shop, tmp_path):
    turn = {"plan": '1. refund("A", 1)', "thread": "t", "request_id": "r"}
    settings = {"data_dir": tmp_path, "retention_ms": 50}
    async with parl.connect(shop.app, **settings) as client:
        ended_at = (await client.run(**turn)).ended_at
        await until(lambda: now_ms() > ended_at + 60)
        assert await client.runs() == [] and len(await client.thread("t")) == 1
        assert "already has a turn with this request_id" in (await client.run(**turn)).error
    async with parl.connect(shop.app, **settings, thread_retention_ms=50) as client:
        ended_at = (await client.run(plan="1. echo()", thread="brief")).ended_at
        await until(lambda: now_ms() > ended_at + 60)
        assert await client.thread("brief") == []
    assert shop.made == ["refund A 1"]


async def events_of(response):
    async for line in response.content:
        if line.startswith(b"data: "):
            yield json.loads(line.removeprefix(b"data: "))


async def test_the_example_asks_waits_for_approval_and_is_restarted(tmp_path, model):
    async def serve():
        server = shell.python("-m", "uvicorn", "examples.support_chat:api", "--port", 0)
        return server, (await until(lambda: re.search(r"http://\S+", server.err)))[0]

    model.scripts += ["1. orders()\n2. join()", "You have a kettle and a piano."]
    model.says('1. ask_user("Which?", choices=["A-1", "A-2"])\n2. refund($1, 89000)\n3. join()')
    model.says("You get ", "800 back.")
    message = {"json": {"text": "Refund one of them"}}
    with Shell(tmp_path, **model.settings) as shell:
        server, url = await serve()
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            async with http.post(
                f"{url}/chats/c/messages/m1", json={"text": "My orders?"}
            ) as first:
                assert [event["kind"] async for event in events_of(first)] == ["text", "end"]
            async with http.post(f"{url}/chats/c/messages/m2", **message) as second:
                events = events_of(second)
                assert (await anext(events))["args"]["choices"] == ["A-1", "A-2"]
                await http.post(f"{url}/answers/m2/1", json={"value": "A-2"})
                waiting = await anext(events)
                assert waiting["waits_for"] == "approval"

            server.kill()
            server, url = await serve()
            seen = {"Last-Event-ID": str(waiting["seq"] + 1)}
            async with http.post(f"{url}/chats/c/messages/m2", **message, headers=seen) as rest:
                await http.post(f"{url}/approvals/m2/2", json={"by": "Ida", "cents": 80_000})
                texts = [event.get("text", "") async for event in events_of(rest)]
            assert texts == ["You get ", "800 back.", ""]
            assert len(await (await http.get(f"{url}/chats/c")).json()) == 2
            await http.delete(f"{url}/chats/c")
            assert await (await http.get(f"{url}/chats/c")).json() == []
    (payment,) = (tmp_path / "payments.jsonl").read_text().splitlines()
    assert json.loads(payment)["cents"] == 80_000
    assert '"item": "piano"' in model.requests[2]["messages"][-1]["content"]
