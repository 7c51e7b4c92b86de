"""The planner on Kafka."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from parl_infra.kafka.cluster import Fetched
from parl_infra.kafka.worker import Worker
from parl_infra.link import Link
from parl_planner.planner import Planner
from parl_schemas.codec import read_plan_request


async def serve(link: Link, ready: Callable[[], None], stop: asyncio.Event) -> None:
    async with aclosing(Planner(link.settings, link.catalog.known, link.append)) as planner:

        async def handle(fetched: Fetched) -> None:
            request = await link.take(fetched, read_plan_request)
            if request is None:
                return
            if await link.catalog.need(request.catalog):
                await planner.answer(request)
            else:
                link.outbox.dead_letter(fetched, f"there is no catalog version {request.catalog}")

        if link.settings.model is not None:
            await planner.model()
        await Worker(link, link.topics.planners, [link.topics.plan_requests], handle).run(
            ready, stop
        )
