"""Several executors on one real store, each given its calls directly."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, contextmanager
from itertools import count
from secrets import token_hex

import pytest

import parl
from parl_executor.executor import Executor
from parl_executor.limits.shares import PoolRecord
from parl_infra.ledger import Ledger
from parl_infra.redis.store import RedisStore
from parl_infra.sqlite.database import Database
from parl_infra.sqlite.store import SqliteStore
from parl_infra.tasks import Crash, now_ms
from parl_schemas.messages import Call
from parl_schemas.settings import Settings
from tests.harness.patience import be_patient
from tests.harness.waiting import PATIENCE_S, until

_ids = count()


@pytest.fixture(params=["sqlite", "redis"])
async def start(request, app, tmp_path, monkeypatch):
    """Starts an executor with a connection of its own."""
    # The limit on all calls is not kept across executors while the store seems to be away.
    monkeypatch.setattr("parl_executor.limits.pools._STORE_TIMEOUT_S", PATIENCE_S)
    be_patient(monkeypatch.setattr)
    prefix, crash = f"t{token_hex(4)}", Crash()

    async def start(**keywords):
        settings = Settings(topic_prefix=prefix, **keywords)
        if request.param == "redis":
            store = RedisStore(request.getfixturevalue("redis").address, settings)
            stack.push_async_callback(store.close)
            await store.check()
            await asyncio.sleep(0.002)  # Calls must be younger than the store.
        else:
            store = SqliteStore(database := Database(tmp_path, "NORMAL"))
            stack.push_async_callback(database.close)
        executor = Executor(app.tools(), (), settings, store, Ledger.open(store, settings), crash)
        stack.push_async_callback(executor.close)
        executor.start()
        return executor

    async with AsyncExitStack() as stack:
        yield start
    assert crash.error is None


def new_call(tool, ledgered=False, **args):
    now = now_ms()
    fixed = {"call": "1", "step": 1, "attempt": 1, "app": "a", "max_result_bytes": 1000}
    times = {"timeout_ms": 120_000, "created_at": now, "dispatched_at": now}
    fixed["repeatable"] = not ledgered
    return Call(
        request_id=str(next(_ids)), tool=tool, args=args, ledgered=ledgered, **fixed, **times
    )


def send(executor, call):
    done = asyncio.get_running_loop().create_future()
    executor.submit(call, done.set_result)
    return done


async def results(*sent):
    async with asyncio.timeout(PATIENCE_S):
        return await asyncio.gather(*sent)


class Gauge:
    def __init__(self):
        self.now, self.peak = Counter(), Counter()

    @contextmanager
    def inside(self, *names):
        self.now.update(names)
        self.peak |= self.now
        try:
            yield
        finally:
            self.now.subtract(names)


@pytest.mark.parametrize("seed", range(4))
async def test_no_limit_is_passed_and_every_call_ends(app, start, seed):
    draw, gauge = random.Random(seed), Gauge()
    pools = {name: draw.choice([1, 2, 5]) for name in "abc"}
    limits = pools | {"all": draw.choice([2, 6, 100])} | {f"row{n}": 1 for n in range(3)}

    def declare(name):
        held, locks = draw.sample("abc", draw.randrange(3)), draw.random() < 0.4
        limits[name] = draw.choice([1, 3, 1000])

        async def tool(row: int, ms: int):
            with gauge.inside("all", name, *held, *[f"row{row}"] * locks):
                await asyncio.sleep(ms / 1000)

        profile = {"resources": held, "max_concurrency": limits[name]}
        app.tool(name=name, idempotent=True, lock="row" if locks else None, **profile)(tool)

    names = [f"tool{n}" for n in range(5)]
    for name in names:
        declare(name)
    fleet = [await start(resources=pools, global_concurrency_limit=limits["all"]) for _ in range(3)]
    sent = []
    for _ in range(120):
        call = new_call(draw.choice(names), row=draw.randrange(3), ms=draw.randrange(4))
        sent.append(send(draw.choice(fleet), call))
        await asyncio.sleep(draw.choice([0, 0, 0.003]))
    assert not any(result.failure for result in await results(*sent))
    assert {name: peak for name, peak in gauge.peak.items() if peak > limits[name]} == {}


async def test_a_limit_is_used_in_full_wherever_the_calls_are(app, start):
    gauge, go = Gauge(), asyncio.Event()

    @app.tool(idempotent=True, max_concurrency=6)
    async def hold():
        with gauge.inside("hold"):
            await go.wait()

    one, other = await start(), await start()
    for where in ([one] * 9, [other] * 9, [one] * 2 + [other] * 9):
        go.clear()
        sent = [send(executor, new_call("hold")) for executor in where]
        await until(lambda: gauge.now["hold"] == 6)
        go.set()
        await results(*sent)
    assert gauge.peak["hold"] == 6


async def test_no_second_has_more_requests_than_the_rate(app, start, rate_starts):
    times = rate_starts
    app.add(lambda: None, name="ping", idempotent=True, max_qps=15)
    first, second = await start(), await start()
    await results(*(send(executor, new_call("ping")) for executor in [first, second] * 12))
    await first.close()  # Its last second of calls still counts against the rate.
    await second.close()
    third = await start()
    await results(*(send(third, new_call("ping")) for _ in range(12)))
    assert len(times) == 36
    assert min(late - early for early, late in zip(times, times[15:], strict=False)) >= 1


async def test_a_slow_store_does_not_shorten_the_rate_that_an_executor_leaves_behind(start):
    pools = (await start())._scheduler.pools
    rate, swap = pools.get("rate:t", 1, linger_s=600), pools.store.swap

    async def answered_late(*arguments, **keywords):
        result = await swap(*arguments, **keywords)
        await asyncio.sleep(0.05)
        return result

    pools.store.swap = answered_late
    rate.set_demand(1, False)
    await until(lambda: rate.available)
    rate.take()
    used_at = now_ms()
    await pools.close()
    (left,) = PoolRecord.model_validate_json(await pools.store.get(rate.key)).shares.values()
    assert left.until >= used_at + 600_000 - 2  # The clocks are read in whole ms.


async def test_a_call_that_waits_for_one_pool_or_lock_holds_no_other(app, start):
    go, began = asyncio.Event(), asyncio.Event()

    @app.tool(idempotent=True, resources=["b"], lock="row")
    async def hog(row: int):
        began.set()
        await go.wait()

    app.tool(name="both", idempotent=True, resources=["a", "b"], lock="row")(lambda row: row)
    app.tool(name="just_a", idempotent=True, resources=["a"], lock="row")(lambda row: row)
    one, other = await start(), await start()
    waiting = [send(one, new_call("hog", row=1))]
    await began.wait()
    for executor in (one, other):
        waiting.append(send(executor, new_call("both", row=2)))  # For the pool b.
        waiting.append(send(executor, new_call("just_a", row=1)))  # For the lock.
    for executor in (one, other) * 3:
        assert (await results(send(executor, new_call("just_a", row=2))))[0].output == 2
    assert not any(future.done() for future in waiting)
    go.set()
    await results(*waiting)


@pytest.mark.parametrize("apart", [False, True])
async def test_streams_of_smaller_calls_do_not_starve_one_that_needs_more(app, start, apart):
    async def work(row: int = 0):
        await asyncio.sleep(0.003)

    for name, held in {"a": ["a"], "b": ["b"], "both": ["a", "b"]}.items():
        app.tool(name=name, idempotent=True, resources=held)(work)
    app.tool(name="locked", idempotent=True, lock="row")(work)
    busy, quiet = await start(), await start()

    async def stream(tool):
        while True:
            await asyncio.shield(send(busy, new_call(tool)))

    with ExitStack() as stack:
        for tool in ("a", "b", "locked") * 4:
            stack.callback(asyncio.create_task(stream(tool)).cancel)
            await asyncio.sleep(0.001)
        executor = quiet if apart else busy
        ended = await results(*(send(executor, new_call(tool)) for tool in ("both", "a", "locked")))
    assert [result.failure for result in ended] == [None] * 3


async def test_an_open_breaker_does_not_deny_a_write_that_another_executor_made(app, start):
    @app.tool(idempotent=False, error_rate=0)
    async def pay(fail: bool):
        if fail:
            raise OSError("down")
        return "paid"

    one, other = await start(), await start(breaker_open_ms=600_000)
    made = new_call("pay", ledgered=True, fail=False)
    await results(send(one, made))
    await results(*(send(other, new_call("pay", ledgered=True, fail=True)) for _ in range(6)))
    refused = new_call("pay", ledgered=True, fail=False)
    again, first = await results(send(other, made), send(other, refused))
    assert (again.output, first.failure) == ("paid", "unavailable")
    assert (await results(send(one, refused)))[0].failure == "unavailable"


async def test_one_executors_breaker_and_cache_serve_another(app, start):
    asked = []

    @app.tool(idempotent=True, error_rate=0)
    async def database():
        raise OSError("down")

    @app.tool(idempotent=True, cache_ttl_ms=600_000)
    async def rate():
        asked.append(1)

    app.tool(name="report", idempotent=True, implicit_deps=["database"])(lambda: 1)
    one, other = await start(breaker_open_ms=600_000), await start()
    await results(*(send(one, new_call(tool)) for tool in ["rate"] + ["database"] * 6))
    await until(lambda: not (one._background or one._cache_writes))  # No result waits for these.
    await one.close()
    report, cached = await results(send(other, new_call("report")), send(other, new_call("rate")))
    assert report.error == "database is unhealthy: its breaker is open"
    assert (cached.cached, asked) == ("fresh", [1])


async def test_a_duplicate_of_a_running_write_does_not_hold_up_its_batch(app, start):
    made, go = [], asyncio.Event()

    @app.tool(idempotent=False)
    async def pay(n: int):
        made.append(n)
        if n == 0:
            await go.wait()

    @pay.batch
    async def many(items):
        made.extend(item["n"] for item in items)
        return [None] * len(items)

    one, other = await start(), await start()
    calls = [new_call("pay", ledgered=True, n=n) for n in range(3)]
    sent = [send(one, calls[0])]
    await until(lambda: made)
    sent += [send(other, call) for call in [calls[1], *calls]]
    await results(sent[1], sent[-1])
    go.set()
    assert [result and result.failure for result in await results(*sent)] == [None] * 5
    assert sorted(made) == [0, 1, 2]


async def test_a_probe_may_wait_for_its_lock(app, start):
    go, began = asyncio.Event(), asyncio.Event()

    @app.tool(idempotent=True, lock="row")
    async def hog(row: int):
        began.set()
        await go.wait()

    app.tool(name="main", idempotent=True, lock="row", error_rate=0)(lambda row: 1 / row)
    executor = await start(breaker_open_ms=1)
    for _ in range(5):
        await results(send(executor, new_call("main", row=0)))
    held = send(executor, new_call("hog", row=1))
    await began.wait()
    await asyncio.sleep(0.005)
    probe = send(executor, new_call("main", row=1))
    await results(send(executor, new_call("hog", row="not a number")))
    go.set()
    assert (await results(probe, held))[0].output == 1


async def test_two_callers_that_pass_a_lock_between_them_let_another_executor_in(app, start):
    @app.tool(idempotent=True, lock="row")
    async def locked(row: int = 0):
        await asyncio.sleep(0.05)

    busy, quiet, turns = await start(), await start(), []

    async def stream():
        while True:
            turns.append(await asyncio.shield(send(busy, new_call("locked"))))

    with ExitStack() as stack:
        for _ in range(2):
            stack.callback(asyncio.create_task(stream()).cancel)
        await until(lambda: turns)
        await results(send(quiet, new_call("locked")))
    assert len(turns) < 100


async def test_a_place_that_cannot_be_used_goes_to_an_executor_that_can(app, start):
    gauge, go = Gauge(), asyncio.Event()

    async def hold(name: str):
        with gauge.inside(name):
            await go.wait()

    for name, held in {"a": ["a"], "b": ["b"], "both": ["a", "b"]}.items():
        app.tool(name=name, idempotent=True, resources=held)(hold)
    one, other = [await start(resources={"a": 2, "b": 1}) for _ in range(2)]
    sent = [send(one, new_call("b", name="b"))]
    await until(lambda: gauge.now["b"])
    sent.append(send(one, new_call("both", name="both")))
    await asyncio.sleep(0.02)
    sent += [send(other, new_call("a", name="a")) for _ in range(3)]
    await until(lambda: gauge.now["a"] == 2)
    go.set()
    await results(*sent)


@pytest.mark.parametrize(
    ("given", "wait"), [(1.5, 2), (1e999, 86_400_000), ("1", None), (-1, None)]
)
async def test_any_retry_after_is_safe_to_raise(app, start, given, wait):
    @app.tool(idempotent=True)
    async def busy():
        raise parl.NotApplied(retry_after_ms=given)

    assert (await results(send(await start(), new_call("busy"))))[0].retry_after_ms == wait


async def test_a_write_stays_in_doubt_in_a_failed_batch_that_a_plain_call_leads(app, start):
    """As when an idempotent tool is also another's undo or fallback."""
    tool = app.tool(name="free", idempotent=True)(lambda: None)
    tool.batch(lambda items: 1 / 0)
    executor = await start()
    sent = [send(executor, new_call("free", ledgered)) for ledgered in (False, True)]
    assert [result.failure for result in await results(*sent)] == ["error", "error"]
