"""The orchestrator on Kafka."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

from parl_infra.fleet import FleetConnection
from parl_infra.ledger import Ledger
from parl_infra.redis.reply_channels import ReplyPublisher
from parl_infra.tasks import cancel, first_of
from parl_infra.workers.membership import Membership
from parl_orchestrator.fleet.assignment import Assignment
from parl_orchestrator.fleet.faust_app import FaustGroup
from parl_schemas.catalog import CatalogRecord
from parl_schemas.errors import ParlError
from parl_schemas.fleet import Loss, Routing


async def serve(fleet: FleetConnection, ready: Callable[[], None], stop: asyncio.Event) -> None:
    # Faust's clients log every retry, and this process has no Kafka client of the user's.
    if (aiokafka_log := logging.getLogger("aiokafka")).level == logging.NOTSET:
        aiokafka_log.setLevel(logging.CRITICAL)
    await fleet.store.check()
    await fleet.cluster.check_topics(fleet.topics.core)
    await fleet.blobs.check(fleet.settings.blob_url)
    await fleet.catalog.publish(fleet.settings.fleet_entry(fleet.store.address))
    ledger, publisher = Ledger.open(fleet.store, fleet.settings), ReplyPublisher(fleet.store)
    assignment: Assignment | None = None
    index = None

    async def revoked() -> None:
        nonlocal assignment
        ending, assignment = assignment, None
        if ending is not None:
            await ending.end()

    async def assigned(numbers: list[int]) -> None:
        nonlocal assignment
        await revoked()
        if not stop.is_set():
            assignment = Assignment(fleet, ledger, publisher, group.commit, numbers)
            assignment.start(ready)
            if index is not None:
                assignment.keep_indexed(index)

    def on_catalog_record(record: CatalogRecord) -> None:
        if isinstance(record, Loss) and assignment is not None:
            assignment.on_loss(record)
        elif isinstance(record, Routing) and record.partitions != routed:
            fleet.crash(ParlError("the fleet grew while this orchestrator ran; start it again"))

    routed = fleet.cluster.partitions(fleet.topics.runs)
    fleet.catalog.listeners.append(on_catalog_record)
    async with AsyncExitStack() as stack:
        if fleet.settings.webhooks:
            from parl_orchestrator.webhooks.fleet import sending

            await stack.enter_async_context(sending(fleet))
        if fleet.settings.embedder is not None:
            from parl_infra.similar.on_redis import check, on_redis

            await check(fleet.store)
            index = await stack.enter_async_context(on_redis(fleet.settings, fleet.store))
        # Faust requires a data folder, though it stores nothing there.
        directory = stack.enter_context(TemporaryDirectory(prefix="parl-faust-"))
        group = FaustGroup(fleet.cluster, directory, assigned, revoked)
        membership = Membership(fleet, fleet.topics.orchestrators, group.member)
        await stack.enter_async_context(membership.watching())
        running = asyncio.create_task(group.run())
        try:
            await first_of(asyncio.wait([running]), stop.wait())
            if running.done():
                raise ParlError(f"the Kafka consumer stopped: {running.exception()!r}")
            if assignment is not None:
                await assignment.drain()
        finally:
            await revoked()
            await publisher.close()
            await asyncio.wait([asyncio.create_task(group.stop())], timeout=10)
            await cancel(running)
