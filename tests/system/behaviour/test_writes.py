"""A write happens at most once, and a run that fails takes back what it can."""

import asyncio
from collections import Counter

import pytest

import parl
from parl.testing import CUT
from tests.harness.hosts import embedded_only
from tests.harness.waiting import reaches, statuses, until


async def test_only_a_write_that_says_nothing_happened_is_retried(host, app):
    tried = Counter()

    @app.tool(idempotent=False, backoff_ms=1)
    async def charge(how: str):
        tried[how] += 1
        if how == "declined":
            raise parl.PermanentError("card declined")
        if how == "never" or tried[how] < 3:
            raise parl.NotApplied("connection refused")
        return "charged"

    async with host.serve(app) as client:
        outcome = await client.run(
            plan="1. charge('late')\n2. charge('declined')\n3. charge('never')"
        )
    assert statuses(outcome) == {1: "SUCCESS", 2: "FAILED", 3: "FAILED"}
    assert tried == {"late": 3, "declined": 1, "never": 3}


@pytest.mark.parametrize("how", ["raises", "times out"])
async def test_a_write_in_doubt_ends_unknown_and_fails_the_run_even_if_optional(host, app, how):
    tried = []

    @app.tool(idempotent=False, timeout_ms=100, retries=5)
    async def charge(note: object = None):
        tried.append(note)
        if how == "raises":
            raise ConnectionError("reset")
        await asyncio.Event().wait()

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. charge()\n2. charge(optional($1, 'fallback'))")
    assert (outcome.status, statuses(outcome)) == ("FAILED", {1: "UNKNOWN", 2: "NOT_STARTED"})
    assert outcome.error.startswith("step 1 (charge) may or may not have happened")
    assert tried == [None]


async def test_a_keyed_write_is_retried_with_one_key_that_no_other_call_has(host, app):
    keys = Counter()

    @app.tool(idempotent=False, backoff_ms=1)
    async def charge(order_id: int, idempotency_key: str):
        keys[idempotency_key] += 1
        if keys[idempotency_key] < 3 or order_id < 0:
            raise TimeoutError

    plan = "1. charge(1)\n2. for $id in [1, 1]: charge($id)"
    async with host.serve(app) as client:
        outcomes = [await client.run(plan=plan), await client.run(plan=plan)]
        assert list(keys.values()) == [3] * 6
        exhausted = await client.run(plan="1. charge(-1)")
    assert [outcome.status for outcome in outcomes] == ["SUCCESS"] * 2
    assert (exhausted.steps[1].status, exhausted.steps[1].attempts) == ("UNKNOWN", 3)


async def test_a_lock_lets_one_call_at_a_time_have_a_value(host, app):
    holding, most, two_values = Counter(), Counter(), asyncio.Event()

    async def hold(account: int):
        holding[account] += 1
        most[account] = max(most[account], holding[account])
        if holding[1] and holding[2]:
            two_values.set()
        await two_values.wait()
        await asyncio.sleep(0.01)
        holding[account] -= 1

    app.tool(name="debit", idempotent=False, lock="account")(hold)
    app.tool(name="audit", idempotent=True, lock="account")(hold)
    plan = "1. for $a in [1, 2, 1]: debit($a)\n2. audit(1.0)"
    async with host.serve(app) as client:
        outcomes = await asyncio.gather(*(client.run(plan=plan) for _ in range(3)))
    assert [outcome.status for outcome in outcomes] == ["SUCCESS"] * 3
    assert most == {1: 1, 2: 1}
    assert outcomes[0].steps[2].lock == "account"


async def test_a_tool_that_outlasts_its_lease_and_the_poll_interval_runs_once(host, app):
    runs = []

    @app.tool(idempotent=False)
    def slow_write():
        runs.append("write")
        asyncio.run(asyncio.sleep(3.3))

    @app.tool(idempotent=True)
    async def slow_read():
        runs.append("read")
        await asyncio.sleep(3.3)

    settings = {"lease_ms": 1000, "max_poll_interval_ms": 1000, "global_concurrency_limit": 2}
    async with host.serve(app, **settings) as client:
        outcome = await client.run(plan="1. slow_write()\n2. slow_read()")
    assert (outcome.status, sorted(runs)) == ("SUCCESS", ["read", "write"])


@pytest.fixture
def trip(app):
    """Bookings that can be undone, and a list of what happened."""
    happened = []

    @app.tool(idempotent=False, transactional=True, undo="unbook")
    async def book(what: str, wait_for: str = ""):
        await until(lambda: not wait_for or wait_for in happened)
        happened.append(what)
        return {"ref": what.upper()}

    @app.tool(idempotent=False, retries=0)
    async def unbook(args: dict, output: dict):
        happened.append(f"un{args['what']} {output['ref']}")

    @app.tool(idempotent=True, retries=0)
    async def fail():
        raise ValueError("no visa")

    return happened


async def test_a_failed_run_is_undone_in_reverse_order_of_completion(host, app, trip):
    plan = "1. book('hotel', wait_for='go')\n2. book('flight')\n3. fail() after $1, $2"
    async with host.serve(app) as client:
        run = await client.submit(plan=plan)
        await reaches(run, 2, "SUCCESS")
        trip.append("go")
        outcome = await run.result()
    assert trip == ["flight", "go", "hotel", "unhotel HOTEL", "unflight FLIGHT"]
    assert statuses(outcome) == {1: "UNDONE", 2: "UNDONE", 3: "FAILED"}


async def test_a_cancel_revokes_unclaimed_writes_and_waits_for_claimed_ones(host, app, trip):
    entered = asyncio.Event()

    @app.tool(idempotent=False, undo="unbook", lock="seat")
    async def reserve(what: str, seat: int):
        entered.set()
        await until(lambda: "go" in trip)
        trip.append(what)
        return {"ref": "R"}

    async with host.serve(app) as client:
        run = await client.submit(plan="1. reserve('first', 7)\n2. reserve('second', 7)")
        await entered.wait()
        await run.cancel()
        async for event in run.events():
            if event.status == "CANCELLED":  # The one that queued for the lock.
                break
        assert (await run.status()).status == "RUNNING"
        trip.append("go")
        outcome = await run.result()
        await client.run(plan="1. reserve('later', 7)")  # It queues behind the revoked call.
    assert outcome.status == "CANCELLED"
    assert sorted(statuses(outcome).values()) == ["CANCELLED", "UNDONE"]
    assert trip[1:] in (["first", "unfirst R", "later"], ["second", "unsecond R", "later"])


@pytest.fixture
def charges(app):
    charges = []

    @app.tool(idempotent=False, eager=True)
    async def charge(card: str, cents: int):
        charges.append(cents)
        return f"receipt {len(charges)}"

    @app.tool(idempotent=True)
    async def stock():
        return 3

    return charges


async def test_an_eager_charge_is_not_repeated_by_a_reordered_plan(host, app, charges, model):
    model.says('1. charge("visa", 500)\n2. sto', lambda: until(lambda: charges), CUT)
    model.says('1. stock()\n2. charge(cents=500, card="visa")\n3. finish([$1, $2])')
    async with host.serve(app, **model.settings) as client:
        outcome = await client.run("Buy it")
    assert (outcome.answer, charges, outcome.superseded) == ([3, "receipt 1"], [500], [])


@embedded_only
async def test_a_write_that_the_next_plan_rewords_needs_approval(host, app, charges, model):
    model.says('1. charge("visa", 500)\n', lambda: until(lambda: charges), CUT)
    model.says('1. charge("VISA", 500)\n2. finish(optional($1, "not again"))')
    async with host.serve(app, **model.settings) as client:
        run = await client.submit("Buy it")
        await reaches(run, 1, "WAITING")
        await run.deny(1)
        outcome = await run.result()
    assert (outcome.answer, charges) == ("not again", [500])
    assert [(call.args["card"], call.status) for call in outcome.superseded] == [
        ("visa", "SUCCESS")
    ]


async def test_a_clients_broken_stream_fails_the_run_and_starts_no_write(host, app, trip):
    async def plan():
        yield "1. book('car')\n"
        raise ConnectionError("my model went away")

    async with host.serve(app) as client:
        outcome = await client.run(plan=plan())
    assert outcome.error == "the plan's stream broke: ConnectionError: my model went away"
    assert trip == []
