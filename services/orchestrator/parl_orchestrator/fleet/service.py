"""The orchestrator on Kafka."""

import asyncio
from collections.abc import Callable, Iterator
from tempfile import TemporaryDirectory

from parl_infra.kafka.cluster import Fetched
from parl_infra.ledger import Ledger
from parl_infra.link import Link
from parl_infra.redis.inbox import Post
from parl_infra.tasks import Tasks, cancel, first_of
from parl_orchestrator.fleet.faust_app import FaustSource
from parl_orchestrator.fleet.term import Term
from parl_schemas.catalog import FleetEntry
from parl_schemas.errors import ParlError
from parl_schemas.outcomes import Outcome


async def serve(link: Link, ready: Callable[[], None], stop: asyncio.Event) -> None:
    await link.store.check()
    await link.catalog.publish(FleetEntry.of(link.settings, link.store.address))
    ledger, post = Ledger.open(link.store, link.settings), Post(link.store)
    term: Term | None = None

    async def revoked() -> None:
        nonlocal term
        ending, term = term, None
        if ending is not None:
            await ending.end()

    async def assigned(numbers: list[int]) -> None:
        nonlocal term
        await revoked()
        if not stop.is_set():
            term = Term(link, ledger, post, source, numbers)
            term.start(ready)

    async def feed(number: int, batch: list[Fetched]) -> None:
        if term is not None:
            await term.feed(number, batch)

    def live() -> Iterator[Outcome]:
        return term.live() if term is not None else iter(())

    extras = Tasks(link.crash)
    if link.settings.webhooks:
        from parl_orchestrator import webhooks

        extras.spawn(webhooks.serve(link))
    if link.settings.embedder is not None:
        from parl_orchestrator import indexing

        extras.spawn(indexing.serve(link, live))
    with TemporaryDirectory(prefix="parl-faust-") as directory:  # Faust insists on one.
        source = FaustSource(link.cluster, directory, assigned, revoked, feed)
        running = asyncio.create_task(source.run())
        try:
            await first_of(asyncio.wait([running]), stop.wait())
            if running.done():
                raise ParlError(f"the Kafka consumer stopped: {running.exception()!r}")
            if term is not None:
                await term.drain()
        finally:
            await revoked()
            await extras.cancel()
            await post.close()
            await asyncio.wait([asyncio.create_task(source.stop())], timeout=10)
            await cancel(running)
