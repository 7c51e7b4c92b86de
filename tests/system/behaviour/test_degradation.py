"""What a run does when a tool is down, or time is short."""

import asyncio
import time

import parl
from tests.harness.hosts import embedded_only
from tests.harness.waiting import reaches, statuses, until

STAYS_OPEN = {"breaker_open_ms": 600_000}


class Service:
    def __init__(self, app, name="main", error=None, **profile):
        self.down, self.asked = False, 0

        async def tool(key: str = ""):
            self.asked += 1
            if self.down:
                raise error or OSError("down")
            return f"{name} {key}"

        self.name = name
        app.tool(name=name, **{"idempotent": True, "retries": 0, "error_rate": 0} | profile)(tool)

    async def trip(self, client):
        self.down = True
        for n in range(5):
            await client.run(plan=f'1. {self.name}("{n}")')
        self.asked = 0


async def test_an_open_breaker_spares_the_tool(host, app):
    main = Service(app)
    async with host.serve(app, **STAYS_OPEN) as client:
        await main.trip(client)
        outcome = await client.run(plan="1. main()")
    assert "main keeps failing, so its breaker is open" in outcome.error
    assert main.asked == 0


async def test_only_one_probe_goes_out_and_calls_with_no_fallback_wait_for_it(host, app, arrived):
    asked, verdict = [], asyncio.Event()

    @app.tool(idempotent=True, retries=0, error_rate=0)
    async def main(fail: bool):
        asked.append(fail)
        if fail:
            raise OSError
        await verdict.wait()

    async with host.serve(app, breaker_open_ms=1) as client:
        for _ in range(6):  # The last is a probe that fails.
            await client.run(plan="1. main(true)")
            await asyncio.sleep(0.005)
        run = await client.submit(plan="1. for $n in [1, 2, 3]: main(false)")
        await until(lambda: len(arrived) == 9 and False in asked)
        await run.status()
        assert asked.count(False) == 1
        verdict.set()
        assert (await run.result()).status == "SUCCESS"


@embedded_only
async def test_permanent_errors_do_not_open_a_breaker(host, app):
    main = Service(app, error=parl.PermanentError("no such key"))
    async with host.serve(app, **STAYS_OPEN) as client:
        await main.trip(client)
        assert "no such key" in (await client.run(plan="1. main()")).error


async def test_a_stale_result_comes_before_the_fallback_and_the_outcome_says_which(host, app):
    main, _ = Service(app, cache_ttl_ms=1, fallback="spare"), Service(app, "spare")
    async with host.serve(app, **STAYS_OPEN) as client:
        await client.run(plan='1. main("known")')
        await main.trip(client)
        outcome = await client.run(plan='1. main("known")\n2. main("new")\n3. finish([$1, $2])')
        other = await client.run(plan='1. main("known")', tenant="other")
    assert (outcome.answer, other.answer, main.asked) == (
        ["main known", "spare new"],
        "spare known",
        1,  # The other tenant's breaker is closed.
    )
    shown = [(step.tool, step.cached, step.fallback) for step in outcome.steps.values()]
    assert shown == [("main", "stale", None), ("main", None, "spare")]
    assert sorted(outcome.notes) == [
        "step 1: main is down, so its result is stale",
        "step 2: main failed, so the call went to spare",
    ]


async def test_a_write_that_was_not_applied_falls_back_and_that_tool_is_undone(host, app):
    undone = []
    write = {"idempotent": False, "undo_args": {"what": "output"}}
    main = Service(app, error=parl.NotApplied(), fallback="spare", undo="undo_main", **write)
    Service(app, "spare", undo="undo_spare", **write)
    for name in ("undo_main", "undo_spare"):
        app.tool(name=name, idempotent=False)(lambda what, n=name: undone.append((n, what)))
    main.down = True
    app.tool(name="fail", idempotent=True, retries=0)(lambda: 1 / 0)
    async with host.serve(app) as client:
        outcome = await client.run(plan='1. main("x")\n2. fail() after $1')
    assert (statuses(outcome), undone) == ({1: "UNDONE", 2: "FAILED"}, [("undo_spare", "spare x")])


@embedded_only
async def test_a_refusal_does_not_clear_an_earlier_attempts_doubt(host, app):
    @app.tool(idempotent=False, retries=1, backoff_ms=1)
    async def pay(context: parl.Context, idempotency_key: str):
        raise OSError() if context.attempt == 1 else parl.Refused("the token has expired")

    async with host.serve(app) as client:
        assert statuses(await client.run(plan="1. pay()")) == {1: "UNKNOWN"}


async def test_a_retry_waits_as_long_as_it_is_told_unless_the_run_cannot(host, app):
    times = []

    @app.tool(idempotent=False, backoff_ms=1)
    async def busy(wait_ms: int):
        times.append(time.time())
        if len(times) != 2:
            raise parl.NotApplied("slow down", retry_after_ms=wait_ms)

    async with host.serve(app) as client:
        assert (await client.run(plan="1. busy(200)")).status == "SUCCESS"
        outcome = await client.run(plan="1. busy(3600000)")
    assert times[1] - times[0] > 0.19
    assert outcome.error.endswith("the run would time out in the 3,600,000 ms it must wait")


async def test_an_unhealthy_dependency_keeps_calls_from_a_tool_and_shows_in_the_graph(host, app):
    healthy = [True]

    @app.check
    def database():
        return healthy[0]

    main, _ = (
        Service(app, "query", implicit_deps=["database"], fallback="spare"),
        Service(app, "spare"),
    )
    Service(app, "report", implicit_deps=["query"])

    async def run(tool, up):
        healthy[0] = up
        await asyncio.sleep(0.005)
        return await client.run(plan=f'1. {tool}("x")')

    async with host.serve(app, health_interval_ms=1) as client:
        outcome = await run("query", up=True)
        assert (outcome.answer, outcome.steps[1].implicit_deps) == ("query x", ["database"])
        assert (await run("query", up=False)).answer == "spare x"
        assert "database is unhealthy: it gave false" in (await run("report", up=False)).error
        assert (await run("query", up=True)).answer == "query x"
        assert "no tool named database" in (await client.run(plan="1. database()")).error
    assert main.asked == 2


@embedded_only
async def test_near_the_deadline_a_run_answers_with_what_it_has(host, app):
    asked = []

    @app.tool(idempotent=True, critical=False)
    async def extra(name: str):
        asked.append(name)
        if name == "slow":
            await asyncio.Event().wait()
        return name

    @app.tool(idempotent=True)
    async def needed(hint: str):
        return f"with {hint}"

    app.add(lambda: None, name="pause", idempotent=True, approval=True)
    plan = """1. extra("quick")
        2. extra("slow")
        3. needed(optional($2, "nothing"))
        4. extra($3)
        5. pause()
        6. finish([$1, $2, $3, $4])"""
    async with host.serve(app, deadline_ms=600) as client:
        run = await client.submit(plan=plan)
        await reaches(run, 1, "SUCCESS")
        await until(lambda: "slow" in asked)
        await run.approve(5)  # Until now, the run's clock has stood still.
        outcome = await run.result()
    assert (outcome.status, outcome.answer) == ("SUCCESS", ["quick", None, "with nothing", None])
    assert list(statuses(outcome).values()) == ["SUCCESS", "SKIPPED"] * 2 + ["SUCCESS"]
    assert sorted(asked) == ["quick", "slow"]
    assert outcome.notes[0].startswith("step 2 (extra) was skipped: it is not critical")


@embedded_only
async def test_a_model_is_not_offered_a_replan_once_steps_were_skipped_for_time(host, app, model):
    Service(app, critical=False)
    for deadline_ms in (600_000, 500):
        model.says("1. main()\n2. join()")
        model.says("Done.")
        async with host.serve(app, deadline_ms=deadline_ms, **model.settings) as client:
            assert (await client.run("Go")).answer == "Done."
    offered = ["Replan" in str(request) for request in model.requests[1::2]]
    assert offered == [True, False]
