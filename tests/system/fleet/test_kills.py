"""kill -9 of a service, whose session is longer than the tests' patience."""

import asyncio

from parl_infra.fleet import FleetConnection
from parl_schemas.settings import Settings
from tests.harness.groups import LONG_SESSION_MS, listed
from tests.harness.waiting import PATIENCE_S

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
