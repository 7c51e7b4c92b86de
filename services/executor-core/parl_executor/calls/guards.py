"""An attempt under its tool's lock and the ledger's claims."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import compress
from typing import TypeVar

from parl_executor.calls.overruns import Overruns
from parl_executor.calls.served import Served
from parl_executor.limits.gates import Pass
from parl_executor.limits.leases import renewing
from parl_executor.limits.locks import Locks, lock_key
from parl_executor.limits.queues import Ticket
from parl_infra.ledger import AlreadyClaimed, Claim, Ledger
from parl_schemas.records import Result

T = TypeVar("T")


class Guards:
    def __init__(
        self,
        ledger: Ledger,
        locks: Locks,
        overruns: Overruns,
        admit: Callable[[Served, Ticket], None],
    ) -> None:
        """`admit` takes back a ticket that has to wait."""
        self._ledger = ledger
        self._locks = locks
        self._overruns = overruns
        self._admit = admit

    async def attempt(
        self, served: Served, tickets: list[Ticket], places: Pass
    ) -> tuple[list[Ticket], list[Result], bool | None]:
        """Gives only the tickets that were attempted."""
        ledger, spec = self._ledger, served.spec
        async with AsyncExitStack() as held:
            # The lock comes first, so that a write that waits for it can still be revoked.
            if spec.profile.lock is not None:
                keys = [lock_key(served.lane.tool, ticket.call) for ticket in tickets]
                back = partial(self._admit, served)
                tries = [self._locks.take(k, t, back) for k, t in zip(keys, tickets, strict=True)]
                taken = await _all(tries)
                for key in compress(keys, taken):
                    await held.enter_async_context(self._locks.holding(key))
                tickets = list(compress(tickets, taken))

            claims: dict[Ticket, Claim | None] = {}

            async def claim(ticket: Ticket) -> None:
                try:
                    # A batch waits for nobody, as it would hold its other claims meanwhile.
                    found = await ledger.claim(ticket.call, wait=len(tickets) == 1)
                except AlreadyClaimed:
                    ticket.alone, ticket.started = True, False
                    self._admit(served, ticket)
                    return
                if isinstance(found, Result):
                    ticket.finish(found)
                    return
                claims[ticket] = found
                if not ledger.single_process:
                    renew = partial(ledger.renew, found)
                    await renewals.enter_async_context(renewing(renew, ledger.lease_ms))

            async def record(ticket: Ticket, result: Result) -> Result:
                claim = claims[ticket]
                return result if claim is None else await ledger.record(claim, result)

            async with AsyncExitStack() as renewals:
                claims |= {ticket: None for ticket in tickets if not ticket.call.ledgered}
                await _all([claim(ticket) for ticket in tickets if ticket not in claims])
                tickets = [ticket for ticket in tickets if ticket in claims]
                results, down = await served.attempt(tickets, places)
            self._overruns.keep(held, [ticket.call for ticket in tickets])
            return tickets, await _all(list(map(record, tickets, results))), down


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """`gather`, without a task for what is nearly always one item."""
    return [await work[0]] if len(work) == 1 else list(await asyncio.gather(*work))
