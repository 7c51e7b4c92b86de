"""Limits, and the order in which waiting calls start."""

import asyncio

import pytest

from tests.harness.waiting import statuses, until


class Turnstile:
    """Tools that share one place, which the call "first" holds until the others have queued."""

    def __init__(self, app, arrived):
        self.app, self.arrived = app, arrived
        self.order, self.go = [], asyncio.Event()

    def declare(self, name="step", idempotent=True, **profile):
        async def tool(name: str):
            self.order.append(name)
            if name == "first":
                await self.go.wait()
            return name

        self.app.tool(name=name, idempotent=idempotent, **profile)(tool)

    async def queue(self, client, plan, calls=1, **options):
        count = len(self.arrived) + calls
        run = await client.submit(plan=plan, **options)
        await until(lambda: len(self.arrived) >= count and self.order)
        return run

    async def release(self, *runs):
        self.go.set()
        return [await run.result() for run in runs]


@pytest.fixture
def gate(app, arrived):
    return Turnstile(app, arrived)


def loop(names, tool="step"):
    return f"1. for $name in {list(names)}: {tool}($name)"


async def test_a_rate_is_kept_and_waiting_for_it_is_no_time_out(host, app, rate_starts):
    times = rate_starts

    @app.tool(idempotent=True, max_qps=10, timeout_ms=500, retries=0)
    async def limited(n: int):
        return n

    async with host.serve(app) as client:
        outcome = await client.run(plan=f"1. for $n in {list(range(21))}: limited($n)")
    assert (outcome.status, len(times)) == ("SUCCESS", 21)
    assert min(late - early for early, late in zip(times, times[10:], strict=False)) >= 1


async def test_other_tools_move_while_one_is_full_and_pools_show_in_the_graph(host, app, gate):
    gate.declare(resources=["gpu"])
    gate.declare("other")
    async with host.serve(app, resources={"gpu": 1}) as client:
        first = await gate.queue(client, '1. step("first")')
        second = await gate.queue(client, '1. step("second")')
        await client.run(plan='1. other("free")')
        outcomes = await gate.release(first, second)
    assert gate.order == ["first", "free", "second"]
    assert outcomes[0].steps[1].resources == ["gpu"]


async def test_tenants_take_turns(host, gate):
    gate.declare(max_concurrency=1)
    async with host.serve(gate.app) as client:
        await gate.queue(client, '1. step("first")')
        a = await gate.queue(client, loop("a" * 50), 50, tenant="a")
        b = await gate.queue(client, loop("bb"), 2, tenant="b")
        await gate.release(a, b)
    assert "".join(gate.order[1:7]) == "ababaa"


async def test_tenants_take_turns_across_tools_at_the_watermark(host, gate):
    for name in ("step", "second", "third", "other"):
        gate.declare(name)
    async with host.serve(gate.app, global_concurrency_limit=1) as client:
        await gate.queue(client, '1. step("first")')
        a = [
            await gate.queue(client, loop("a" * 5, tool), 5, tenant="a")
            for tool in ("step", "second", "third")
        ]
        b = await gate.queue(client, loop("bb", "other"), 2, tenant="b")
        await gate.release(*a, b)
    assert "".join(gate.order[1:7]) == "ababaa"


@pytest.mark.parametrize("order", ["path", "arrival"])
async def test_the_longest_remaining_path_goes_first(host, app, gate, order):
    gate.declare(max_concurrency=1)
    app.tool(name="slow", idempotent=True, p95_latency_ms=60_000)(lambda name: name)
    async with host.serve(app, call_order=order) as client:
        await gate.queue(client, '1. step("first")')
        short = await gate.queue(client, '1. step("short")')
        long = await gate.queue(client, '1. step("long")\n2. slow($1)')
        await gate.release(short, long)
    assert gate.order[1:] == (["long", "short"] if order == "path" else ["short", "long"])


async def test_observed_latency_takes_over_from_the_declared(host, app, arrived):
    @app.tool(idempotent=True, p95_latency_ms=1, max_concurrency=1)
    async def slower_than_said():
        await asyncio.sleep(0.1)

    @app.tool(idempotent=True, p95_latency_ms=600_000, max_concurrency=1)
    async def quicker_than_said(): ...

    paths = []
    async with host.serve(app) as client:
        for _ in range(2):
            await client.run(plan="1. slower_than_said()\n2. quicker_than_said()")
            paths.append([call.path_ms for call in sorted(arrived[-2:], key=lambda c: c.step)])
    assert paths[0] == [1, 600_000]
    assert paths[1][0] >= 90 and paths[1][1] < 600_000


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_cancelled_runs_calls_leave_the_queue(host, gate, arrived, idempotent):
    gate.declare(idempotent=idempotent, effects=True, max_concurrency=1)
    async with host.serve(gate.app) as client:
        await gate.queue(client, '1. step("first")')
        unwanted = await gate.queue(client, loop("xyz"), 3)
        await unwanted.cancel()
        assert statuses(await unwanted.result()) == {1: "CANCELLED"}
        await until(lambda: len(arrived) == 7)
        await gate.release(await gate.queue(client, '1. step("last")'))
    assert gate.order == ["first", "last"]


async def test_identical_calls_in_flight_make_one_request_within_a_tenant(host, gate, arrived):
    gate.declare(coalesce=True)
    async with host.serve(gate.app) as client:
        plan = '1. step("first")'
        runs = [await gate.queue(client, plan) for _ in range(10)]
        apart = [
            await gate.queue(client, plan, **o) for o in ({"tenant": "b"}, {"context": {"u": 1}})
        ]
        await runs[0].cancel()
        await until(lambda: len(arrived) == 13)
        outcomes = await gate.release(*runs[1:], *apart)
        assert [outcome.answer for outcome in outcomes] == ["first"] * 11
        assert len(gate.order) == 3
        await client.run(plan=plan)
    assert len(gate.order) == 4


async def test_a_shared_request_that_waits_outlives_the_call_that_began_it(host, gate, arrived):
    gate.declare(coalesce=True, max_concurrency=1)
    async with host.serve(gate.app) as client:
        await gate.queue(client, '1. step("first")')
        gone, stays, alone = [await gate.queue(client, f'1. step("{name}")') for name in "aab"]
        await gone.cancel()
        await alone.cancel()
        await until(lambda: len(arrived) == 6)
        await gate.release(stays, await gate.queue(client, '1. step("last")'))
        assert (await stays.result()).answer == "a"
    assert gate.order == ["first", "a", "last"]


async def test_a_result_is_reused_within_its_tenant_until_it_expires(host, app):
    asked = []

    async def price(item: str, unit: str = "kg"):
        asked.append(item)
        if item == "bad":
            raise ValueError
        return [item, len(asked)]

    app.tool(idempotent=True, cache_ttl_ms=600_000, retries=0)(price)
    app.tool(name="brief", idempotent=True, cache_ttl_ms=1)(price)
    async with host.serve(app) as client:
        first = await client.run(plan='1. price("tea", "g")')
        again = await client.run(plan='1. price(unit="g", item="tea")')
        assert (first.steps[1].cached, again.steps[1].cached) == (None, "fresh")
        assert first.answer == again.answer == ["tea", 1]
        assert (await client.run(plan='1. price("tea", "g")', tenant="b")).answer == ["tea", 2]
        for plan in ['1. price("bad")', '1. brief("jam")'] * 2:
            await client.run(plan=plan)
            await asyncio.sleep(0.005)
    assert asked[2:] == ["bad", "jam"] * 2
