"""kill -9 of a service, whose session is longer than the tests' patience."""

import asyncio

from parl_infra.fleet import FleetConnection
from parl_schemas.settings import Settings
from tests.harness.groups import LONG_SESSION_MS, listed
from tests.harness.patience import be_patient
from tests.harness.waiting import PATIENCE_S, until

NAMES = ("orchestrator", "executor-python")


async def test_survivors_take_over_and_so_does_an_only_copy_that_is_restarted(fleet):
    fleet.settings |= {
        "app": "tests.system.fleet.deadly:app",
        "session_timeout_ms": LONG_SESSION_MS,
    }
    services = await fleet.serve(*NAMES, *NAMES)
    settings = Settings(**fleet.settings)
    async with FleetConnection.open(settings, service=False) as link, fleet.connect() as client:
        for victims, copies in ((services[:2], 2), (services[2:], 1)):
            for group in (fleet.topics.orchestrators, fleet.topics.executors("deadly")):
                await listed(link, group, copies)
            runs = [await client.submit(plan=f"1. neighbour({n})") for n in range(20)]
            for victim in victims:
                victim.kill()
                if copies == 1:
                    victim.start(wait=False)
            async with asyncio.timeout(PATIENCE_S):
                assert [(await run.result()).answer for run in runs] == list(range(20))


async def test_a_dead_planners_request_is_answered_again_only_if_its_stream_had_not_begun(
    fleet, model
):
    fleet.settings |= model.settings | {"plan_silence_ms": 120_000}
    await fleet.serve("orchestrator")
    (planner,) = await fleet.serve(
        "planner", prepare=be_patient, session_timeout_ms=LONG_SESSION_MS
    )
    model.says("1. fin", asyncio.Event())
    model.says(asyncio.Event())
    model.says("1. finish(5)")
    model.says("1. finish(5)")
    settings = Settings(**fleet.settings)
    async with FleetConnection.open(settings, service=False) as link, fleet.connect() as client:
        await listed(link, fleet.topics.planners, 1)
        await client.submit("Begun")
        await until(lambda: link.store.client.keys(link.store.key("*:streamed:*")))
        silent = await client.submit("Silent")
        await until(lambda: len(model.requests) == 2)
        planner.kill()
        planner.start(wait=False)
        assert (await silent.result()).answer == 5
        assert (await client.run("Later")).answer == 5
    assert sum("Begun" in str(request) for request in model.requests) == 1
