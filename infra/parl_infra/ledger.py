"""The write ledger: it lets one executor run a write, and tells everyone else how that went.

A key holds nothing, a claim, or a result, and changes only by compare-and-swap:

    nothing ── claim ──> claimed ── record, or the lease lapses ──> result
       └────── revoke, decline ────────────────────────────────────> result
    result (safe to retry, or since found not applied) ── a later attempt ──> as from nothing

A lease has no expiry time, so no two clocks need agree. Its holder keeps changing the claim, and
whoever sees it stand still for a whole lease may end it. A holder that is reported dead loses a
claim at once only if the write is retried, since the report may be wrong.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from secrets import token_hex

from parl_infra.ports import Store, SwapResult
from parl_infra.tasks import now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import Call
from parl_schemas.records import Failure, Result, may_retry
from parl_schemas.settings import Settings


class Entry(Versioned):
    attempt: int
    owner: str | None = None
    beat: int = 0  # Makes every claim and every renewal a distinct value.
    result: Result | None = None


@dataclass(slots=True)
class Claim:
    call: Call
    value: bytes


class AlreadyClaimed(Exception):
    pass


class Ledger:
    def __init__(
        self,
        store: Store,
        owner: str,
        lease_ms: int,
        ttl_ms: int,
        *,
        single_process: bool = False,
    ) -> None:
        """With `single_process`, each run has one owner, so any other claim is a dead owner's."""
        self.lease_ms = lease_ms
        self.single_process = single_process
        self._store = store
        self.owner = owner
        self._ttl_ms = ttl_ms
        self._heartbeats = count()
        self.is_sole_delivery: Callable[[Call, SwapResult], Awaitable[bool]] | None = None
        """Tries to prove that no other process has claimed or revoked this attempt."""
        self.has_retry_left: Callable[[Call], bool] = lambda call: False

    @classmethod
    def open(cls, store: Store, settings: Settings, *, single_process: bool = False) -> "Ledger":
        return cls(
            store, token_hex(8), settings.lease_ms, settings.keep_ms, single_process=single_process
        )

    async def claim(self, call: Call, *, wait: bool = True) -> Claim | Result:
        """Gives the right to run this attempt, or its result if another executor had the claim.
        Without `wait`, raises `AlreadyClaimed` while another executor holds the claim."""
        mine = self._claim_value(call)
        is_retried = call.repeatable and self.has_retry_left(call)
        found = await self._acquire(call, mine, wait, is_retried)
        if isinstance(found, Result):
            return found
        claim = Claim(call, mine)
        if await self._may_have_run(call, found):
            return await self.record(claim, _forgotten(call))
        return claim

    async def revoke(self, call: Call) -> Result:
        """Ensures that this attempt never starts or, if it has started, waits for its result."""
        return await self.decline(call, call.failed(Failure.REVOKED, "it was taken back"))

    async def decline(self, call: Call, result: Result) -> Result:
        """End this attempt without running it, unless a duplicate of it has been claimed."""
        found = await self._acquire(call, _result_value(result))
        if isinstance(found, Result):
            return found
        return _forgotten(call) if await self._may_have_run(call, found) else result

    async def _may_have_run(self, call: Call, found: SwapResult) -> bool:
        if not self._may_be_lost(call, found):
            return False
        return self.is_sole_delivery is None or not await self.is_sole_delivery(call, found)

    async def renew(self, claim: Claim) -> None:
        value = self._claim_value(claim.call)
        if await self._replace(claim, value) == value:
            claim.value = value

    async def _replace(self, claim: Claim, new: bytes) -> bytes | None:
        """Replaces the claim, and gives what the key then holds. If the store has rolled back to
        before this claim or its last renewal, the stale value is overwritten."""
        call = claim.call
        value = (await self._swap(call, claim.value, new)).value
        if value != new:
            entry = Entry.model_validate_json(value) if value else None
            is_older = entry is None or entry.attempt < call.attempt
            if is_older or (entry and (entry.attempt, entry.owner) == (call.attempt, self.owner)):
                value = (await self._swap(call, value, new)).value
        return value

    async def record(self, claim: Claim, result: Result) -> Result:
        """Stores the result, and gives the stored one, which differs if the lease was lost."""
        call, done = claim.call, _result_value(result)
        if (value := await self._replace(claim, done)) == done:
            return result
        entry = Entry.model_validate_json(value) if value else None
        if entry is not None and entry.result is not None and not _says_unclaimed(entry, call):
            return _for_attempt(entry.result, call)
        if entry is not None and entry.attempt > call.attempt:
            return _lease_expired(call)  # The run is at a later attempt, and ignores this result.
        return _forgotten(call)

    async def _acquire(
        self, call: Call, mine: bytes, wait: bool = True, is_retried: bool = False
    ) -> SwapResult | Result:
        found = await self._swap(call, None, mine)
        unchanged_ms, pause_ms = 0, 5
        while found.value != mine:
            seen = found.value
            entry = Entry.model_validate_json(seen) if seen else None
            if entry is None or _allows(entry, call):
                found = await self._swap(call, seen, mine)
            elif entry.result is not None:
                # An entry written after a loss of data can't prove that nothing happened.
                if _says_unclaimed(entry, call) and self._may_be_lost(call, found):
                    return _forgotten(call)
                return _for_attempt(entry.result, call)
            elif entry.attempt > call.attempt:
                return _lease_expired(call)
            elif (
                (entry.owner != self.owner)
                if self.single_process
                else (unchanged_ms >= self.lease_ms or (is_retried and await self._is_dead(entry)))
            ):
                lapsed = _lease_expired(call).model_copy(update={"attempt": entry.attempt})
                found = await self._swap(call, seen, _result_value(lapsed))
            elif not wait:
                raise AlreadyClaimed
            else:
                await asyncio.sleep(pause_ms / 1000)
                unchanged_ms += pause_ms
                pause_ms = min(pause_ms * 2, 200, self.lease_ms)
                found = await self._swap(call, seen, seen)
            if found.value != seen:
                unchanged_ms = 0
        return found

    async def _is_dead(self, entry: Entry) -> bool:
        return await self._store.get(_death_key(entry.owner or "")) is not None

    def _may_be_lost(self, call: Call, found: SwapResult) -> bool:
        """Whether the store could have held an entry for this attempt, and lost it."""
        if call.dispatched_at <= now_ms() - self._ttl_ms:
            return True
        if found.fence is None or call.offset is None or call.partition is None:
            return call.dispatched_at <= found.generation_began_at  # Format 1 has only times.
        return call.partition < len(found.fence) and call.offset < found.fence[call.partition]

    def _claim_value(self, call: Call) -> bytes:
        return encode(Entry(attempt=call.attempt, owner=self.owner, beat=next(self._heartbeats)))

    def _swap(self, call: Call, old: bytes | None, new: bytes | None) -> Awaitable[SwapResult]:
        return self._store.swap(call.ledger_key, old, new, self._ttl_ms)


async def forget_result(store: Store, key: str, ttl_ms: int) -> None:
    """Erases an entry's output and error. The entry stays, to stop a late duplicate of its call."""
    value = (await store.swap(key, None, None, ttl_ms)).value
    if value and (result := Entry.model_validate_json(value).result) is not None:
        bare = result.model_copy(update={"output": None, "size": 0, "error": None})
        await store.swap(key, value, _result_value(bare), ttl_ms)


async def report_death(store: Store, owner: str, lease_ms: int) -> None:
    await store.put(_death_key(owner), b"1", lease_ms)


def _death_key(owner: str) -> str:
    return f"parl:dead:{owner}"


def _allows(entry: Entry, call: Call) -> bool:
    if entry.result is None or entry.attempt >= call.attempt:
        return False
    failure = entry.result.failure
    is_cleared = entry.attempt <= (call.cleared or 0) and failure not in (None, Failure.OUTPUT)
    return is_cleared or may_retry(failure, call.repeatable)


def _says_unclaimed(entry: Entry, call: Call) -> bool:
    """Whether the entry says that this attempt was never claimed."""
    failure = entry.result and entry.result.failure
    return failure in (Failure.REVOKED, Failure.UNAVAILABLE) or entry.attempt < call.attempt


def _result_value(result: Result) -> bytes:
    return encode(Entry(attempt=result.attempt, result=result))


def _for_attempt(result: Result, call: Call) -> Result:
    return result.model_copy(update={"attempt": call.attempt})


def _lease_expired(call: Call) -> Result:
    return call.failed(Failure.LOST, "its executor stopped while it was running")


def _forgotten(call: Call) -> Result:
    """A repeatable call is retried, as it is after its executor's death."""
    failure = Failure.LOST if call.repeatable else Failure.FORGOTTEN
    return call.failed(failure, "the ledger lost its entries after it was dispatched")
