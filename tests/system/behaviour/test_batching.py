"""Calls of several runs in one request."""

import asyncio

import pytest
from pydantic import NonNegativeInt

import parl
from tests.harness.hosts import embedded_only
from tests.harness.waiting import until


class Shop:
    """Its tool has one place, so the calls that queue behind item 0 go in batches."""

    def __init__(self, app, arrived):
        self.app, self.arrived = app, arrived
        self.requests, self.go = [], asyncio.Event()

    def declare(self, bulk, idempotent=True, **profile):
        @self.app.tool(idempotent=idempotent, max_concurrency=1, **profile)
        async def double(n: NonNegativeInt, unit: str = "kg"):
            self.requests.append(n)
            if n == 0:
                await self.go.wait()
            if n == 13:
                raise parl.PermanentError("unlucky")
            return 2 * n

        @double.batch
        def many(items):
            assert {item["unit"] for item in items} == {"kg"}
            self.requests.append(sorted(item["n"] for item in items))
            return bulk([item["n"] for item in items])

    async def run(self, host, numbers, tenants="a", **settings):
        """The step of each number's run."""
        async with host.serve(self.app, **settings) as client:
            await client.submit(plan="1. double(0)")
            await until(lambda: self.requests)
            runs = []
            for tenant in tenants:
                for n in numbers:
                    runs.append(await client.submit(plan=f"1. double({n})", tenant=tenant))
                    await until(lambda: len(self.arrived) > len(runs))
            self.go.set()
            return [(await run.result()).steps[1] for run in runs]


@pytest.fixture
def shop(app, arrived):
    return Shop(app, arrived)


def doubled(numbers):
    return [parl.PermanentError("unlucky") if n == 13 else 2 * n for n in numbers]


def raising(error):
    def bulk(numbers):
        raise error

    return bulk


async def test_batches_span_runs_but_not_tenants(host, shop):
    shop.declare(doubled, batch_size=3)
    steps = await shop.run(host, [1, 2, 3, 4, 5], tenants="ab")
    assert [step.output for step in steps] == [2, 4, 6, 8, 10] * 2
    assert shop.requests == [0, [1, 2, 3], [1, 2, 3], [4, 5], [4, 5]]


@pytest.mark.parametrize("idempotent", [True, False])
async def test_one_bad_item_fails_alone(host, shop, idempotent):
    shop.declare(doubled, idempotent)
    steps = await shop.run(host, [1, 13, -1, 3, 4], tool_batch_size=4)
    assert [step.output for step in steps] == [2, None, None, 6, 8]
    assert steps[1].error == "PermanentError: unlucky"
    assert steps[2].error.startswith("wrong arguments")
    assert shop.requests == [0, [1, 3, 13], 4]


@embedded_only
@pytest.mark.parametrize(
    ("bulk", "idempotent"),
    [(raising(KeyError()), True), (lambda numbers: [1], True), (raising(parl.Refused()), False)],
)
async def test_a_batch_that_fails_whole_is_split_at_no_cost_in_retries(
    host, shop, bulk, idempotent
):
    shop.declare(bulk, idempotent, retries=0)
    steps = await shop.run(host, [1, 13, 3])
    assert [step.output for step in steps] == [2, None, 6]
    assert (shop.requests[1], sorted(shop.requests[2:])) == ([1, 3, 13], [1, 3, 13])


@pytest.mark.parametrize("bulk", [raising(parl.PermanentError()), lambda numbers: None])
async def test_writes_whose_batch_may_be_half_done_are_not_made_again(host, shop, bulk):
    shop.declare(bulk, idempotent=False)
    steps = await shop.run(host, [1, 2])
    assert ([step.status for step in steps], shop.requests) == (["UNKNOWN"] * 2, [0, [1, 2]])


async def test_each_write_of_a_batch_has_its_own_key_and_its_own_lock(host, shop):
    batches = []

    @shop.app.tool(idempotent=False, max_concurrency=1, lock="n")
    async def double(n: int, idempotency_key: str):
        shop.requests.append(n)
        await shop.go.wait()

    @double.batch
    async def many(items):
        batches.append(items)
        return [None] * len(items)

    steps = await shop.run(host, [1, 1, 2])
    assert [step.status for step in steps] == ["SUCCESS"] * 3
    assert ([[item["n"] for item in items] for items in batches], shop.requests) == (
        [[1, 2]],
        [0, 1],
    )
    assert len({item["idempotency_key"] for item in batches[0]}) == 2


@embedded_only
async def test_a_batch_waits_to_fill_only_while_its_tool_is_busy(host, app, arrived):
    requests, go = [], asyncio.Event()

    @app.tool(idempotent=True, batch_size=2)
    async def echo(n: int):
        requests.append(n)
        await go.wait()

    @echo.batch
    async def many(items):
        requests.append([item["n"] for item in items])
        return items

    async with host.serve(app, batch_wait_ms=600_000) as client:
        runs = []
        for n in range(3):
            runs.append(await client.submit(plan=f"1. echo({n})"))
            await until(lambda: requests and len(arrived) == len(runs))
        await runs[2].result()
        go.set()
    assert requests == [0, [1, 2]]
