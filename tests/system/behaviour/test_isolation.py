"""Whatever one call, run or tenant does, the others go on."""

import asyncio
import json
import threading
import time
from contextvars import ContextVar
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

import parl
from tests.harness.hosts import embedded_only
from tests.harness.waiting import reaches, statuses, until


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


class Odd(BaseException):
    pass


@embedded_only
@pytest.mark.parametrize("idempotent", [True, False])
async def test_whatever_is_raised_fails_only_its_call(host, app, idempotent):
    kinds = [Unprintable, Odd, KeyboardInterrupt, GeneratorExit, SystemExit, asyncio.CancelledError]

    def raising(n: int):
        raise kinds[n]

    async def awaited(n: int):
        await asyncio.sleep(0)
        raising(n)

    async def lazily(n: int):
        return (raising(n) for _ in "x")

    async def checked(n: Annotated[int, AfterValidator(raising)]): ...

    async def grouped(n: int):
        async with asyncio.TaskGroup() as group:
            group.create_task(awaited(0))

    async def cancelled(n: int):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    tools = [raising, awaited, lazily, checked, grouped, cancelled]
    app.add(tools, idempotent=idempotent, retries=0, error_rate=0.9)
    app.add(lambda: "fine", name="fine", idempotent=True)
    async with host.serve(app) as client:
        plans = [f"1. {tool.__name__}({n})" for tool in tools for n in range(len(kinds))]
        outcomes = await asyncio.gather(*(client.run(plan=plan) for plan in plans))
        assert (await client.run(plan="1. fine()")).answer == "fine"
    assert all(outcome.steps[1].status in ("FAILED", "UNKNOWN") for outcome in outcomes)
    assert "Unprintable" in outcomes[0].error and "Odd" in outcomes[1].error


async def test_a_call_starts_with_no_context_variables(host, app):
    user = ContextVar("user", default="nobody")

    async def who():
        found = user.get()
        user.set("the call before")
        return found

    app.add(who, idempotent=True)
    app.add(who, name="write", idempotent=False)
    app.add(lambda: user.get(), name="sync", idempotent=True)
    user.set("ida")
    plan = "1. who()\n2. write() after $1\n3. sync() after $2\n4. finish([$1, $2, $3])"
    async with host.serve(app) as client:
        for request_id in (None, app.name):
            assert (await client.run(plan=plan, request_id=request_id)).answer == ["nobody"] * 3


async def test_a_tool_that_blocks_the_loop_is_named_and_alone_is_charged(
    host, app, caplog, arrived
):
    held, began, over = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @app.tool(idempotent=True, resources=["cue"], timeout_ms=120_000)
    async def cue():
        """Keeps the hog in the executor's queue, so that both time-outs start together."""
        held.set()
        await began.wait()

    @app.tool(idempotent=False, timeout_ms=1000)
    async def innocent():
        began.set()
        await over.wait()
        await asyncio.sleep(0.03)

    @app.tool(
        name=f"hog_{app.name}", idempotent=True, timeout_ms=1000, retries=0, resources=["cue"]
    )
    async def hog():
        time.sleep(1.2)
        over.set()
        await asyncio.Event().wait()

    async with host.serve(app) as client:
        await client.submit(plan="1. cue()")
        await held.wait()
        run = await client.submit(plan=f"1. hog_{app.name}()")
        await until(lambda: len(arrived) == 2)
        other, guilty = await client.run(plan="1. innocent()"), await run.result()
    assert other.status == "SUCCESS" and "timed out" in guilty.error
    assert f"hog_{app.name} blocked the event loop" in caplog.text


async def test_one_tenants_bad_input_opens_no_breaker_for_the_others(host, app):
    @app.tool(idempotent=True, retries=0)
    async def parse(text: str):
        return int(text)

    app.add(lambda: 1, name="dependent", idempotent=True, retries=0, implicit_deps=["parse"])

    async def fail(tenant, count):
        return [await client.run(plan='1. parse("x")', tenant=tenant) for _ in range(count)][-1]

    async with host.serve(app, breaker_open_ms=600_000) as client:
        assert "breaker is open" in (await fail("clumsy", 40)).error
        assert "unhealthy" in (await client.run(plan="1. dependent()", tenant="clumsy")).error
        outcome = await client.run(plan='1. parse("7")\n2. dependent()', tenant="careful")
        assert outcome.status == "SUCCESS"
        for number in range(12):  # An outage, which each tenant meets only once.
            await fail(f"t{number}", 1)
        assert "breaker is open" in (await fail("careful", 1)).error


@embedded_only
async def test_a_pattern_takes_linear_time(host, app, model):
    slow = {"type": "string", "pattern": "^(a+)+$"}
    names = {"type": "object", "patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}
    nested = {"$schema": "https://json-schema.org/draft/2020-12/schema", **slow}
    schema = {"properties": {"text": slow, "names": names, "nested": nested}}
    app.tool(name="take", idempotent=True, parameters=schema)(lambda **args: args)

    class Answer(BaseModel):
        text: str = Field(pattern="^(a+)+$")

    bad = "a" * 200 + "!"
    async with host.serve(app) as client:
        for args in (f'text="{bad}"', f'names={{"{bad}": 1}}', f'nested="{bad}"'):
            assert "wrong arguments" in (await client.run(plan=f"1. take({args})")).error
        assert (await client.run(plan='1. take(text="aa", names={"aa": 1})')).status == "SUCCESS"
        outcome = await client.run(plan=f'1. finish({{"text": "{bad}"}})', output_type=Answer)
    assert "does not match" in outcome.error


async def test_a_lock_goes_by_the_value_that_the_tool_gets(host, app):
    inside, overlaps = set(), []

    async def hold(account):
        overlaps.append(account in inside)
        inside.add(account)
        await asyncio.sleep(0.03)
        inside.discard(account)

    @app.tool(idempotent=False, lock="account")
    async def whole(account: int):
        await hold(account)

    @app.tool(idempotent=False, lock="account")
    async def exact(account: Decimal = Decimal(7)):
        await hold(account)

    @app.tool(idempotent=False, lock="name")
    async def folded(name: Annotated[str, AfterValidator(str.lower)]):
        await hold(name)

    plan = """1. for $a in ["07", 7, 7.0, " 7"]: whole($a)\n2. exact("7.00")\n3. exact()
              4. for $n in ["Ida", "IDA"]: folded($n)"""
    async with host.serve(app) as client:
        assert (await client.run(plan=plan)).status == "SUCCESS"
    assert overlaps == [False] * 8


@pytest.mark.parametrize(
    "limit", [{"lock": "key"}, {"max_concurrency": 1}, {"resources": ["disk"]}, {"effects": True}]
)
async def test_a_thread_that_timed_out_keeps_out_its_retry(host, app, limit):
    go, entered = threading.Event(), []

    @app.tool(idempotent=True, timeout_ms=300, backoff_ms=1, **limit)
    def slow(key: str):
        entered.append(go.is_set())
        go.wait()

    async with host.serve(app) as client:
        run = await client.submit(plan='1. slow("k")')
        async for event in run.events():
            if event.attempt == 2:
                break
        await asyncio.sleep(0.2)  # Room for the retry to start, if it could.
        go.set()
        assert (await run.result()).status == "SUCCESS"
    assert entered == [False, True]


async def test_an_idempotent_effect_never_starts_after_its_run_has_ended(host, app):
    go, started = asyncio.Event(), []

    @app.tool(idempotent=True, effects=True, max_concurrency=1)
    async def put(name: str):
        started.append(name)
        await go.wait()

    async with host.serve(app) as client:
        run = await client.submit(plan='1. put("a")\n2. put("b")')
        await until(lambda: started)
        await run.cancel()
        await reaches(run, 2 if started == ["a"] else 1, "CANCELLED")
        assert (await run.status()).status == "RUNNING"
        go.set()
        assert sorted(statuses(await run.result()).values()) == ["CANCELLED", "SUCCESS"]
        await client.run(plan='1. put("later")')
    assert started[1:] == ["later"]


async def test_context_is_no_part_of_a_request_and_is_masked_in_errors(host, app, model, caplog):
    caplog.set_level("INFO")

    @app.tool(idempotent=True, retries=0)
    async def orders(ctx: parl.Context):
        token = ctx.context["auth"]["header"].split()[1]
        raise OSError(f"401 for url /orders?token={token.replace('/', '%2F')}")

    model.scripts += ["1. orders()\n2. join()", "I can't see them."]
    first = {"auth": {"header": "Bearer s3cr3t/token"}, "user": 7}
    async with host.serve(app, **model.settings) as client:
        outcome = await client.run("Orders?", request_id=app.name, context=first)
        for context in (dict(reversed(first.items())), {"auth": "refreshed"}, None):
            assert await client.run("Orders?", request_id=app.name, context=context) == outcome
        with pytest.raises(parl.Conflict):
            await client.run("Others?", request_id=app.name, context=first)
    assert outcome.steps[1].error.endswith("token=***") and "token=***" in caplog.text
    assert "s3cr3t" not in json.dumps(model.requests) + outcome.model_dump_json() + caplog.text


async def test_a_read_sees_the_write_before_it_though_it_is_cached(host, app):
    stock = [3]
    app.add(lambda: stock[0], name="count", idempotent=True, cache_ttl_ms=600_000)
    app.add(lambda: stock.insert(0, 2), name="sell", idempotent=False)
    plan = "1. count()\n2. sell() after $1\n3. count() after $2\n4. finish([$1, $3])"
    async with host.serve(app) as client:
        assert (await client.run(plan=plan)).answer == [3, 2]
