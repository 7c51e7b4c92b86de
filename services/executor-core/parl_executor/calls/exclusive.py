"""An attempt that needs its tool's lock, a claim in the write ledger, or both."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import TypeVar

from parl_executor.calls.overruns import Overruns, wait_for_abandoned_thread
from parl_executor.calls.tool_state import ToolState
from parl_executor.limits.leases import renewing
from parl_executor.limits.locks import Locks, lock_key
from parl_executor.limits.queues import PendingCall
from parl_executor.limits.scheduler import Permit
from parl_infra.ledger import AlreadyClaimed, Claim, Ledger
from parl_schemas.records import Result

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ExclusiveAttempts:
    _ledger: Ledger
    _locks: Locks
    _overruns: Overruns
    _admit: Callable[[ToolState, PendingCall], None]  # Sends a call back through the gates.

    async def attempt(
        self, state: ToolState, batch: list[PendingCall], permit: Permit
    ) -> tuple[list[PendingCall], list[Result], bool | None]:
        """Returns the calls that were attempted, their results, and whether the tool is down."""
        ledger, spec = self._ledger, state.spec
        async with AsyncExitStack() as held:
            # The lock comes first, so that a write that waits for it can still be revoked.
            if spec.profile.lock is not None:
                keys = [lock_key(state.gate.tool, pending.call) for pending in batch]
                acquire = partial(self._locks.acquire, resume=partial(self._admit, state))
                taken = await _gather(list(map(acquire, keys, batch)))
                for key in compress(keys, taken):
                    await held.enter_async_context(self._locks.holding(key))
                batch = list(compress(batch, taken))

            claims: dict[PendingCall, Claim | None] = {}

            async def claim(pending: PendingCall) -> None:
                try:
                    # A batch never waits for a claim, as it would hold its others meanwhile.
                    found = await ledger.claim(pending.call, wait=len(batch) == 1)
                except AlreadyClaimed:
                    pending.alone, pending.started = True, False
                    self._admit(state, pending)
                    return
                if isinstance(found, Result):
                    pending.finish(found)
                    return
                claims[pending] = found
                if not ledger.single_process:
                    renew = partial(ledger.renew, found)
                    await renewals.enter_async_context(renewing(renew, ledger.lease_ms))

            async def record(pending: PendingCall, result: Result) -> Result:
                claim = claims[pending]
                return result if claim is None else await ledger.record(claim, result)

            async with AsyncExitStack() as renewals:
                claims |= {pending: None for pending in batch if not pending.call.ledgered}
                await _gather([claim(pending) for pending in batch if pending not in claims])
                batch = [pending for pending in batch if pending in claims]
                results, down = await state.attempt(batch, permit)
                if spec.verifier is not None and batch:
                    await wait_for_abandoned_thread(results, batch[0].call.timeout_ms)
            self._overruns.hold_locks(held, [pending.call for pending in batch])
            return batch, await _gather(list(map(record, batch, results))), down


async def _gather(work: Sequence[Awaitable[T]]) -> list[T]:
    """`asyncio.gather`, but with no task in the usual case of one item."""
    return [await work[0]] if len(work) == 1 else list(await asyncio.gather(*work))
