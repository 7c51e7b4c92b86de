"""A step starts the moment its own inputs exist, and failures go only where its edges lead."""

import asyncio
import threading
from collections import Counter

import pytest

import parl
from tests.harness.hosts import embedded_only
from tests.harness.waiting import reaches, until


@pytest.fixture
def calls(app):
    """The usual tools, and how often each was called with what."""
    calls = Counter()

    @app.tool(idempotent=True)
    async def echo(value):
        calls[repr(value)] += 1
        return value

    @app.tool(idempotent=True)
    async def broken():
        raise parl.PermanentError("out of order")

    return calls


async def test_a_step_does_not_wait_for_a_slow_one_that_it_does_not_need(host, app, calls):
    c_ran = asyncio.Event()

    @app.tool(idempotent=True)
    async def a():
        await asyncio.sleep(0.1)
        return "A"

    @app.tool(idempotent=True, retries=0)
    async def b():
        await c_ran.wait()  # However long B takes, C comes first.
        return "B"

    @app.tool(idempotent=True)
    async def c(source: str):
        c_ran.set()
        return source + "C"

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. a()\n2. b()\n3. c($1)\n4. finish([$2, $3])")
    assert outcome.answer == ["B", "AC"]


async def test_a_call_starts_while_the_clients_plan_still_streams(host, app, calls):
    async def plan():
        yield "1. echo(1)\n2. ec"
        await until(lambda: calls["1"])
        yield "ho([$1])"

    async with host.serve(app) as client:
        assert (await client.run(plan=plan())).answer == [1]


@embedded_only
async def test_optional_inputs_stand_in_for_a_failure(host, app, calls):
    @app.tool(idempotent=True, optional=["news"])
    async def report(price: str, news: str = "no news"):
        return [price, news]

    plan = "1. broken()\n2. broken()\n3. echo($2)\n4. report(optional($1.x, 'n/a'), $3)"
    async with host.serve(app) as client:
        outcome = await client.run(plan=plan)
    assert (outcome.status, outcome.answer) == ("SUCCESS", ["n/a", "no news"])


@embedded_only
async def test_the_items_of_a_for_run_together_and_answer_in_order(host, app, calls):
    together = asyncio.Barrier(3)

    @app.tool(idempotent=True, retries=0)
    async def price(sku: int):
        await together.wait()
        await asyncio.sleep(0.03 / sku)
        return sku * 10

    plan = """
        1. echo([{"sku": 1}, {"sku": 2}, {"sku": 3}])
        2. for $item in $1: price($item.sku)
        3. for $item in []: broken()
        4. finish([$2, $3])
    """
    async with host.serve(app) as client:
        outcome = await client.run(plan=plan)
    assert outcome.answer == [[10, 20, 30], []]
    assert [child.args for child in outcome.steps[2].children] == [{"sku": n} for n in (1, 2, 3)]


@embedded_only
async def test_a_sync_tool_never_blocks_the_event_loop(host, app, calls):
    release = threading.Event()

    @app.tool(idempotent=True, retries=0)
    def blocking(n: int):
        release.wait()
        return n

    async with host.serve(app) as client:
        many = await client.submit(plan=f"1. for $n in {list(range(100))}: blocking($n)")
        await reaches(many, 1, "RUNNING")
        assert (await client.run(plan="1. echo(1)")).answer == 1
        release.set()
        assert (await many.result()).answer == list(range(100))


async def test_a_tool_that_changes_its_arguments_changes_nobody_elses(host, app, calls):
    @app.tool(idempotent=True)
    async def spoil(value):
        value["list"].clear()

    plan = '1. echo({"list": [1]})\n2. spoil($1)\n3. echo($1) after $2'
    async with host.serve(app) as client:
        assert (await client.run(plan=plan)).answer == {"list": [1]}


@embedded_only
async def test_an_effect_waits_for_the_end_of_the_plan_unless_eager(host, app, calls):
    done = []

    @app.tool(idempotent=False)
    async def send():
        done.append("send")

    @app.tool(idempotent=False, eager=True)
    async def hurry():
        done.append("hurry")

    async def plan():
        yield "1. send()\n2. hurry()\n3. echo($2)\n"
        await until(lambda: calls["None"])
        yield "4. nonsense()\n"

    async with host.serve(app) as client:
        outcome = await client.run(plan=plan())
    assert (outcome.status, done) == ("FAILED", ["hurry"])


@embedded_only
async def test_a_bad_plan_fails_its_run_with_the_line_and_the_cause(host, app, calls):
    @app.tool(idempotent=True)
    async def double(n: int):
        return 2 * n

    errors = {
        "1. echo()": "line 1: echo needs the argument value",
        "1. double(n='x')": "line 1: the argument n of double must be integer",
        "1. echo('x')\n2. double($1)": "line 2: step 2 (double) failed: wrong arguments: n: Input",
        "1. broken()": "line 1: step 1 (broken) failed: PermanentError: out of order",
        "1. echo(1)\n2. echo($1)\n3. echo($2)": "line 3: step 3 (echo) is 3 steps deep",
        "1. for $x in [1, 2, 3, 4, 5]: echo($x)": "line 1: step 1 (echo) takes the run past",
    }
    async with host.serve(app, dag_max_depth=2, max_steps=5) as client:
        for plan, error in errors.items():
            outcome = await client.run(plan=plan)
            assert outcome.status == "FAILED" and outcome.error.startswith(error)
        assert (await client.run(plan="1. double(2)")).answer == 4
