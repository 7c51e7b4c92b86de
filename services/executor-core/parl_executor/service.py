"""An executor on Kafka: it announces its app's tools, and serves their topics."""

import asyncio
import logging
from collections.abc import Callable

from parl_executor.executor import Executor
from parl_executor.tool import Tool
from parl_infra.kafka.cluster import Fetched
from parl_infra.kafka.worker import Worker
from parl_infra.ledger import Ledger
from parl_infra.link import Link
from parl_schemas.catalog import AppEntry
from parl_schemas.codec import read_call

log = logging.getLogger("parl")


async def serve(
    link: Link, app: str, tools: list[Tool], ready: Callable[[], None], stop: asyncio.Event
) -> None:
    await link.store.check()
    if any(tool.spec.profile.ledgered for tool in tools) and (risks := await link.store.risks()):
        log.warning(
            "Redis may lose the record of a write, and then repeat it: %s", "; ".join(risks)
        )
    executor = Executor(tools, link.store, Ledger.open(link.store, link.settings))

    async def handle(fetched: Fetched) -> None:
        call = await link.take(fetched, read_call)
        # Two apps may have a tool of one name, and so read one topic.
        if call is not None and call.app == app:
            link.append(await executor.run(call))

    topics = sorted({link.topics.tool(tool.spec.name) for tool in tools})
    await link.cluster.create_topics(topics)
    await link.catalog.publish(AppEntry(app=app, tools=[tool.spec for tool in tools]))
    await Worker(link, link.topics.executors(app), topics, handle).run(ready, stop)
