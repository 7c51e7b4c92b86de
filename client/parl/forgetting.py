"""Erasing a run or a thread.

What is left of a run is a *bare* outcome, which keeps its request_id taken. It is stored last, and
a run's children and its rerun go before the run. So if the process dies, the same call finds
whatever is left.
"""

import asyncio
from collections.abc import Awaitable, Callable

from parl.run import Run
from parl.transports.base import Transport
from parl_executor.calls.shared_results import cache_key
from parl_infra.ledger import forget_result
from parl_infra.similar.snapshots import snapshot_of
from parl_schemas.base import Record
from parl_schemas.errors import Conflict, UnknownRun
from parl_schemas.messages import ledger_key
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Result
from parl_schemas.threads import FORGOTTEN_REVISION, Turn

_AT_ONCE = 8
_NOTE = "this run has been forgotten, so its text and values are gone"

Find = Callable[[str], Awaitable[Run | None]]
_Found = tuple[Run | None, Outcome]  # No handle is left to a run that is past retention.


class Eraser:
    def __init__(self, transport: Transport, tenant: str, find: Find) -> None:
        self._transport = transport
        self._tenant = tenant
        self._find = find
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def forget_run(self, request_id: str) -> None:
        if (found := await self._load(request_id)) is None:
            advice = "if a thread still has it as a turn, name the thread too"
            raise UnknownRun(f"there is no run {request_id}, or it is past retention_ms; {advice}")
        parent = found[1].parent
        if parent and (above := await self._load(parent.request_id)) and not above[1].forgotten:
            raise Conflict(f"run {request_id} is part of run {parent.request_id}; forget that one")
        await self._finish(await self._erase(await self._family(found)), found[1].thread)

    async def forget_turns(self, thread: str, request_id: str | None) -> None:
        """All of the thread's turns, or one."""
        threads, tenant = self._transport.threads, self._tenant
        await threads.catch_up(tenant, thread)
        ids = [id for _, id in await threads.order(tenant, thread) if request_id in (None, id)]
        if not ids:
            raise UnknownRun(f"the thread {thread} has no turn {request_id or 'at all'}")
        families = await asyncio.gather(*(self._family_of_turn(thread, id) for id in ids))
        erased = await asyncio.gather(*map(self._erase, families))
        turns = await threads.ended_turns(tenant, thread, ids)
        for id, turn in zip(ids, turns, strict=True):
            if await self._load(id) is None:  # A bucket may keep a run's blobs past its retention.
                await self._transport.erase_large_values(Record(request_id=id, tenant=tenant))
            if turn is None or not turn.forgotten:
                threads.put(Turn.erased(tenant, thread, id, turn.ended_at if turn else None))
        await self._finish([bare for some in erased for bare in some], thread)

    async def _finish(self, erased: list[Outcome], thread: str | None) -> None:
        if thread is not None:
            await self._transport.flush()
            await self._transport.threads.flush()
            await self._transport.threads.catch_up(self._tenant, thread)
        await self._transport.wipe(erased)

    async def _family_of_turn(self, thread: str, request_id: str) -> list[_Found]:
        async with self._slots:
            found = await self._load(request_id)
            # After retention, another run may have taken the request_id.
            return await self._family(found) if found and found[1].thread == thread else []

    async def _load(self, request_id: str) -> _Found | None:
        if (run := await self._find(request_id)) is not None:
            return run, await run.status()
        outcome = await self._transport.expired_outcome(self._tenant, request_id)
        return None if outcome is None else (None, outcome)

    async def _family(self, first: _Found) -> list[_Found]:
        """The run, its children and its reruns, each before the run that names it."""
        family = [first]
        for _, outcome in family:
            if outcome.ended_at is None:
                advice = "wait for it, or cancel it"
                raise Conflict(f"run {outcome.request_id} has not ended; {advice}")
            steps = [*outcome.steps.values(), *outcome.superseded]
            children = {call.run for step in steps for call in step.calls}
            for id in filter(None, [*children, outcome.rerun, *(outcome.read_reruns or ())]):
                family += filter(None, [await self._load(id)])
        return family[::-1]

    async def _erase(self, family: list[_Found]) -> list[Outcome]:
        erased = []
        async with self._slots:
            for run, outcome in family:
                bare = outcome if outcome.forgotten else _bare(outcome)
                if run is not None and not outcome.forgotten:
                    await self._erase_results(run, outcome)
                await self._transport.erase_large_values(outcome)
                await (self._transport.amend(bare) if run is None else run._amend(bare))
                if run is None and bare.thread is not None:
                    self._transport.threads.put(Turn.of(bare, self._transport.catalog()))
                erased.append(bare)
        return erased

    async def _erase_results(self, run: Run, outcome: Outcome) -> None:
        """From the ledger and the tools' cache. Only the run's log has their keys."""
        from parl_core.replay import Replay

        transport, log = self._transport, await self._transport.history(run._replies)
        store, ttl_ms = transport.registry.store, transport.settings.keep_ms
        calls = {logged.record.call for logged in log if isinstance(logged.record, Result)}
        keys = (ledger_key(outcome, outcome.created_at, call) for call in calls)
        await asyncio.gather(*(forget_result(store, key, ttl_ms) for key in keys))

        async def uncache(key: str) -> None:
            if (value := (await store.swap(key, None, None, 1, sync=False)).value) is not None:
                await store.swap(key, value, None, 1, sync=False)

        sent = Replay(transport.catalogs).feed(log).calls
        await asyncio.gather(*map(uncache, {cache_key(call) for call in sent if not call.ledgered}))


def _bare(outcome: Outcome) -> Outcome:
    example, took_ms = snapshot_of(outcome).example, (outcome.ended_at or 0) - outcome.created_at
    kept = {"request_id", "tenant", "status", "error_code", "created_at", "ended_at", "fingerprint"}
    return Outcome(
        **{name: getattr(outcome, name) for name in kept | {"thread", "rerun", "parent", "usage"}},
        forgotten=True,
        revision=FORGOTTEN_REVISION,
        example=example.name if example else None,
        notes=[_NOTE],
        journal=[(took_ms, "end", None, None, 0, outcome.status.value)],
    )
