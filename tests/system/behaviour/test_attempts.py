"""Retries, back-off and time-outs."""

import asyncio
import threading
import time
from itertools import pairwise

import parl
from tests.harness.hosts import embedded_only
from tests.harness.waiting import statuses


async def test_a_read_is_retried_and_never_before_its_back_off(host, app):
    tried = []

    @app.tool(idempotent=True, retries=3, backoff_ms=40)
    async def flaky(context: parl.Context):
        tried.append(time.time())
        if context.attempt < 4:
            raise ConnectionError("reset")
        return "through"

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. flaky()")
    assert (outcome.answer, outcome.steps[1].attempts, outcome.steps[1].error) == (
        "through",
        4,
        None,
    )
    waits = [later - earlier for earlier, later in pairwise(tried)]
    assert all(wait > least * 0.9 for wait, least in zip(waits, (0.04, 0.08, 0.16), strict=True))


@embedded_only
async def test_two_retries_are_the_default_and_a_permanent_error_gets_none(host, app):
    @app.tool(idempotent=True, backoff_ms=1)
    async def down():
        raise OSError("no route")

    @app.tool(idempotent=True)
    async def refused():
        raise parl.PermanentError("no such account")

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. down()\n2. refused()")
    assert [(step.attempts, step.error) for step in outcome.steps.values()] == [
        (3, "OSError: no route"),
        (1, "PermanentError: no such account"),
    ]


async def test_each_attempt_has_its_own_time_out(host, app):
    never = threading.Event()

    @app.tool(idempotent=True, timeout_ms=300, backoff_ms=1)
    async def hangs_twice(context: parl.Context):
        if context.attempt < 3:
            await asyncio.Event().wait()
        return "third time"

    @app.tool(idempotent=True, timeout_ms=50, retries=0)
    def hangs():
        never.wait()

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. hangs_twice()\n2. hangs()")
    never.set()
    assert outcome.steps[1].output == "third time"
    assert outcome.steps[2].error == "timed out after 50 ms"


async def test_a_run_times_out(host, app):
    @app.tool(idempotent=True)
    async def stuck():
        await asyncio.Event().wait()

    async with host.serve(app, business_timeout_ms=300) as client:
        outcome = await client.run(plan="1. stuck()\n2. stuck() after $1")
    assert outcome.status == "FAILED"
    assert outcome.error == "the run timed out after 300 ms (business_timeout_ms)"
    assert statuses(outcome) == {1: "CANCELLED", 2: "NOT_STARTED"}


@embedded_only
async def test_whatever_a_tool_raises_fails_only_its_step(host, app):
    errors = [SystemExit(3), asyncio.CancelledError(), StopIteration(), TimeoutError("\ud800")]

    @app.tool(idempotent=True, retries=0)
    async def in_loop(n: int):
        raise errors[n]

    @app.tool(idempotent=True, retries=0)
    def in_thread(n: int):
        raise errors[n]

    plan = "1. for $n in [0, 1, 2, 3]: in_loop($n)\n2. for $n in [0, 1, 2, 3]: in_thread($n)"
    async with host.serve(app) as client:
        outcome = await client.run(plan=plan)
    for step in outcome.steps.values():
        kinds = [child.error.partition(":")[0] for child in step.children]
        assert kinds == ["SystemExit", "CancelledError", "RuntimeError", "TimeoutError"]
