"""A generator is run to its end as part of its call, and gives the list of what it yields."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial, wraps
from itertools import count

import pytest

import parl


def plain(n: int) -> Iterator[int]:
    assert threading.current_thread() is not threading.main_thread()
    yield from range(n)


async def awaiting(n: int) -> AsyncIterator[int]:
    for item in range(n):
        yield item


def decorated(function):
    return wraps(function)(lambda n: function(n))


async def handing_on(n: int) -> AsyncIterator[int]:
    return awaiting(n)


class Counter:
    async def __call__(self, n: int) -> AsyncIterator[int]:
        for item in range(n):
            yield item


@pytest.mark.parametrize(
    "function",
    [plain, awaiting, decorated(plain), decorated(awaiting), partial(plain), handing_on, Counter()],
)
async def test_each_kind_gives_its_items(app, call, function):
    app.add(function, name="items", idempotent=False)
    assert app.tools()[0].spec.returns == {"type": "array", "items": {"type": "integer"}}
    assert (await call("items(3)")).answer == [0, 1, 2]


async def test_a_write_runs_once_past_its_last_yield(host, app):
    done = []

    @app.tool(idempotent=False)
    async def book(room: str) -> str:
        yield "booking"
        done.append(room)

    assert app.tools()[0].spec.returns["type"] == "array"
    async with host.serve(app) as client:
        assert (await client.run(plan='1. book("loft")')).answer == ["booking"]
    assert done == ["loft"]


@pytest.mark.parametrize(("error", "status"), [(OSError, "UNKNOWN"), (parl.Refused, "FAILED")])
async def test_an_error_in_its_body_means_what_it_would_in_any_tool(app, call, error, status):
    @app.tool(idempotent=False)
    def book():
        yield 1
        raise error("full")

    step = (await call("book()")).steps[1]
    assert (step.status, step.attempts) == (status, 1) and not step.applied


@pytest.mark.parametrize(("idempotent", "status"), [(True, "FAILED"), (False, "UNKNOWN")])
@pytest.mark.parametrize(("item", "cause"), [("a", "max_result_bytes"), (object(), "item 1 is")])
async def test_one_that_is_stopped_early_is_closed_and_not_called_applied(
    app, call, idempotent, status, item, cause
):
    closed = []

    @app.tool(idempotent=idempotent)
    def endless():
        try:
            while True:
                yield item
        finally:
            closed.append(True)

    step = (await call("endless()", max_result_bytes=2000)).steps[1]
    assert (step.status, closed) == (status, [True]) and cause in step.error
    assert idempotent or not step.applied


async def test_one_that_never_awaits_still_times_out(app, call):
    @app.tool(idempotent=True, timeout_ms=20, retries=0)
    async def endless():
        for item in count():
            yield item

    assert "timed out" in (await call("endless()")).error


async def test_a_bulk_form_and_a_warm_hook_may_yield(app):
    tool, warmed = app.tool(idempotent=True, name="half")(lambda n: n / 2), asyncio.Event()

    @tool.batch
    async def halves(calls):
        for each in calls:
            yield each["n"] // 2 if each["n"] else parl.PermanentError("zero")

    @tool.warm
    async def warm():
        yield
        warmed.set()

    await app.tools()[0].warm()
    assert warmed.is_set()
    plan = "1. half(5)\n2. half(0)\n3. finish([$1, optional($2, -1)])"
    async with parl.connect(app, data_dir=":memory:") as client:
        assert (await client.run(plan=plan)).answer == [2, -1]


@pytest.mark.parametrize("function", [contextmanager(plain), asynccontextmanager(awaiting)])
async def test_a_context_manager_is_not_reported_as_applied(app, call, function):
    app.add(function, name="book", idempotent=False)
    step = (await call("book(1)")).steps[1]
    assert step.status == "FAILED" and not step.applied and "did not run" in step.error


async def test_a_coroutine_that_a_tool_forgot_to_await_is_run(app, call):
    @app.tool(idempotent=False)
    async def book():
        return asyncio.sleep(0, "booked")

    assert (await call("book()")).answer == "booked"
