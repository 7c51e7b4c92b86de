"""A call's way through an executor:

    profile ─> coalescing ─> cache ─> dependencies ─> breaker ─> gates ─> lock ─> ledger ─> attempt
                                           └─────────────┴─> a stale result, or else "unavailable"

A tool pays only for the stages that its profile asks for. A fallback is the orchestrator's to
call, since it may be another executor's tool.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial

from parl_executor import metrics
from parl_executor.calls.attempts import DOWN, attempt_one, failure_of
from parl_executor.calls.guards import Guards
from parl_executor.calls.meters import Reporting
from parl_executor.calls.overruns import Overruns
from parl_executor.calls.served import Served
from parl_executor.calls.shared_results import Cache, Flight, identity
from parl_executor.calls.timing import timed
from parl_executor.declaring.references import dependencies
from parl_executor.limits.breaker import Breaker
from parl_executor.limits.gates import Gates, Lane, Pass
from parl_executor.limits.health import Health
from parl_executor.limits.locks import Locks
from parl_executor.limits.queues import Ticket
from parl_executor.limits.result_bytes import SMALL_BYTES, Allowances
from parl_executor.tool import BadArguments, Tool, entry_of
from parl_infra.ledger import Ledger
from parl_infra.poison import CrashMarker, DeadlyWork, PoisonDetector, marker_key
from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks
from parl_schemas.messages import Call, Warm, Withdraw
from parl_schemas.records import Failure, Result, RunRecord, Unserved
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

# A call goes ahead of those of older runs by this many times the difference in their paths. So a
# long path comes first, and yet a call that waits is overtaken for only so long.
_PATH_WEIGHT = 4


class Executor:
    def __init__(
        self,
        tools: Iterable[Tool],
        others: Iterable[Tool],
        settings: Settings,
        store: Store,
        ledger: Ledger,
        crash: Crash,
        app: str = "",
    ) -> None:
        """`others` are tools that it does not serve, but that its own may depend on."""
        tools = list(tools)
        known = {tool.spec.name: tool for tool in (*others, *tools)}
        self.entry = entry_of(app, tools)
        self._settings = settings
        self._ledger = ledger
        self._reads, self._writes, self._chores = Tasks(crash), Tasks(crash), Tasks(crash)
        self._records = Tasks(crash)  # Writes to the store that nothing waits for.
        self._gates = Gates(settings, store, crash, self._start)
        self._locks = Locks(store, settings.lease_ms, crash)
        self._overruns = Overruns(crash)
        self._guards = Guards(ledger, self._locks, self._overruns, self._admit)
        self.poison_detector = PoisonDetector(store, crash)
        self.poison_detector.hold, self.poison_detector.calls_running = (
            self._gates.hold,
            self._count_running,
        )
        self._allowances = Allowances()
        self._cache = Cache(store, settings.stale_ms, self._records)
        checks = (tool for tool in known.values() if tool.is_check)
        self._health = Health(checks, store, settings, self._chores)
        self._served: Mapping[str, Served] = {
            tool.spec.name: Served(
                Lane(tool, self._gates.pools, settings), dependencies(tool, known), settings
            )
            for tool in tools
            if not tool.is_check
        }
        self._meters = {name: served.meter for name, served in self._served.items()}
        self._reporting = Reporting(self._meters, store, app, crash)
        self._by_path = settings.call_order == "path"
        self._open: dict[tuple[str, str, str, int], Ticket] = {}
        self._flights: dict[str, Flight] = {}

    def start(self) -> None:
        if self._served:
            self._gates.open()
            metrics.watch(self._meters)

    async def drain(self, seconds: float, *, reads: bool) -> None:
        """Start nothing more, and wait for the writes that are running, and perhaps the reads."""
        self._gates.close()
        await self._chores.cancel()
        await asyncio.gather(
            self._writes.wait(seconds), self._reads.wait(seconds) if reads else self._reads.cancel()
        )

    async def close(self) -> None:
        self._gates.closed = True
        metrics.forget(self._meters)
        await self._records.wait(1)
        for tasks in (self._reads, self._writes, self._chores, self._records):
            await tasks.cancel()
        await self.poison_detector.close()
        await self._overruns.close()
        await self._locks.close()
        await self._reporting.close()
        await self._gates.pools.close()

    def _count_running(self) -> int:
        return len(self._writes) + sum(meter.running for meter in self._meters.values())

    def takes(self, call: Call) -> bool:
        """Whether it has the tool, and that accepts these arguments."""
        try:
            self._served[call.tool].lane.tool.bind(call)
        except (KeyError, BadArguments):
            return False
        return True

    def submit(
        self,
        call: Call,
        done: Callable[[RunRecord | None], None],
        data: bytes | None = None,
        measure: Callable[[Call], None] | None = None,
        suspect: bool = False,
    ) -> Ticket | None:
        """`done` gets what to log, or None if the call was dropped. `measure` fills in its
        `path_ms`, which only a call that may have to wait needs. Only such a call has a ticket.
        A `suspect` may have been with a process that died."""
        served = self._served.get(call.tool)
        if served is None:  # The run pinned an older version of the app.
            done(Unserved(request_id=call.request_id, tenant=call.tenant, tool=call.tool))
            return None
        if not self._reporting.stirred:
            self._reporting.stir()
        if served.care is not None and not call.has_safeguards_for(served.spec):
            self._chores.spawn(self._send_back(call, done))
            return None
        simple = served.plain and not (call.ledgered or served.breakers.open_to(call.tenant))
        if simple and not suspect and self._gates.is_clear(served.lane):
            self._gates.watermark.take()
            self._reads.spawn(self._run_at_once(served, call, done))
            return None
        if measure is not None:
            measure(call)
        name = (call.tenant, call.request_id, call.call, call.attempt)
        if name in self._open:  # Delivered again. One result will do for both.
            self._open[name].then(partial(done, None))
            return None
        rank = call.created_at - _PATH_WEIGHT * call.path_ms if self._by_path else time.time()
        finish = partial(self._finish, served, name, done)
        ticket = self._open[name] = Ticket(call, finish, rank, data)
        served.meter.waiting += 1
        if suspect and not call.ledgered:  # The ledger counts a write's deaths, as attempts.
            ticket.mark = CrashMarker()
        if not served.spec.profile.coalesce or call.fresh or ticket.mark:
            self._screen(served, ticket)
        elif (key := identity(served.spec, call)) in self._flights:
            self._flights[key].join(ticket)
        else:
            flight = self._flights[key] = Flight(ticket, partial(self._flights.pop, key))
            flight.join(ticket)
            self._screen(served, flight.ticket)
        return ticket

    async def _send_back(self, call: Call, done: Callable[[Result], None]) -> None:
        """Its run pinned a version of the tool that asked for less care than this one does."""
        error = f"{call.tool} has changed since the run began"
        result = call.result(failure=Failure.UNAVAILABLE, error=error, entry=self.entry.name)
        done(await self._decline(call, result))

    async def _decline(self, call: Call, result: Result) -> Result:
        """Another executor may have run a duplicate of this attempt."""
        return await self._ledger.decline(call, result) if call.ledgered else result

    async def _run_at_once(
        self, served: Served, call: Call, done: Callable[[Result], None]
    ) -> None:
        served.meter.running += 1
        try:
            result = await attempt_one(served.lane.tool, call)
        finally:
            served.meter.running -= 1
            self._overruns.release(self._gates.leave)
        self._note(served, call, result)
        done(self._allowances.spend(call, result) if result.size > SMALL_BYTES else result)

    def _note(self, served: Served, call: Call, result: Result) -> None:
        served.meter.note(result)
        if result.failure is not Failure.ARGUMENTS:
            self._judge(served, call, result.failure in DOWN, None)

    def _finish(
        self,
        served: Served,
        name: tuple[str, str, str, int],
        done: Callable[[RunRecord | None], None],
        result: Result | None,
    ) -> None:
        ticket = self._open.pop(name)
        served.meter.waiting -= 1
        if result is not None and result.size > SMALL_BYTES:
            result = self._allowances.spend(ticket.call, result)
        done(result)

    def withdraw(self, withdraw: Withdraw) -> None:
        name = (withdraw.tenant, withdraw.request_id, withdraw.call, withdraw.attempt)
        if name in self._open:
            self._open[name].drop()

    def warm(self, warm: Warm) -> None:
        async def work(served: Served) -> None:
            timeout_ms = served.spec.profile.timeout_ms or self._settings.tool_timeout_ms
            returned = await timed(served.lane.tool.warm, timeout_ms, warm.tool)
            if failed := failure_of(returned, timeout_ms):
                log.warning("%s could not be warmed: %s", warm.tool, failed[1])
            await asyncio.sleep(0.05)  # The same news comes on each partition.
            served.warming = False

        served = self._served.get(warm.tool)
        if served and not (served.warming or served.breakers.shared.is_open or self._gates.closed):
            served.warming = True
            self._chores.spawn(work(served))

    def _screen(self, served: Served, ticket: Ticket) -> None:
        looks = served.cached or served.needs or ticket.mark
        if looks or self._overruns.earlier_attempt(ticket.call):
            self._chores.spawn(self._look_first(served, ticket))
        else:
            self._admit(served, ticket)

    async def _look_first(self, served: Served, ticket: Ticket) -> None:
        if ticket.open and (thread := self._overruns.earlier_attempt(ticket.call)):
            await asyncio.wrap_future(thread)
        if ticket.mark and ticket.open:
            call = ticket.call
            try:
                ticket.mark = await self.poison_detector.read_marker(_suspect_name(call))
                ticket.alone = ticket.alone or ticket.mark.deaths > 0
            except DeadlyWork as deadly:
                ticket.finish(call.failed(Failure.PERMANENT, f"{call.tool} is deadly: {deadly}"))
        if served.cached and ticket.open and not ticket.call.fresh:
            found = await self._cache.find(served.spec, ticket.call, stale=False)
            if found is not None:
                ticket.finish(found)
        if not ticket.open:
            return
        if served.needs and (cause := await self._health.fault(served.needs, ticket.tenant)):
            await self._turn_away(served, ticket, cause, self._settings.health_interval_ms)
        else:
            self._admit(served, ticket)

    def _admit(self, served: Served, ticket: Ticket) -> None:
        if not ticket.open:
            return
        breaker = served.breakers.open_to(ticket.tenant)
        if breaker is None or ticket in served.probes:
            self._gates.enter(served.lane, ticket)
        elif breaker.probe is None and not breaker.wait_ms:
            breaker.probe, served.probes[ticket], ticket.alone = ticket, breaker, True
            ticket.then(partial(self._probe_ended, served, ticket))
            self._gates.enter(served.lane, ticket)
        else:
            cause = f"{served.spec.name} keeps failing, so its breaker is open"
            self._chores.spawn(self._turn_away(served, ticket, cause, breaker.wait_ms))

    def _probe_ended(self, served: Served, probe: Ticket) -> None:
        breaker = served.probes.pop(probe)
        waiting, breaker.after_probe, breaker.probe = breaker.after_probe, [], None
        for ticket in waiting:
            self._admit(served, ticket)

    async def _turn_away(self, served: Served, ticket: Ticket, cause: str, wait_ms: int) -> None:
        if not ticket.open:
            return
        call = ticket.call
        result = await self._cache.find(served.spec, call, stale=True) if served.cached else None
        if result is None:
            if not wait_ms and served.spec.profile.fallback is None:
                # A probe is out. With nowhere else to go, the call waits to hear how that went.
                if (breaker := served.breakers.open_to(call.tenant)) and breaker.probe:
                    breaker.after_probe.append(ticket)
                else:
                    self._admit(served, ticket)
                return
            served.meter.turned_away += 1
            result = call.result(failure=Failure.UNAVAILABLE, error=cause, retry_after_ms=wait_ms)
            result = await self._decline(call, result)
        ticket.finish(result)

    def _start(self, lane: Lane, tickets: list[Ticket], places: Pass) -> None:
        served = self._served[lane.tool.spec.name]
        first = tickets[0]
        if served.plain and lane.free and not (first.call.ledgered or first.mark or served.probes):
            self._reads.spawn(self._run_queued(served, first, places))
            return
        tasks = self._writes if any(t.call.ledgered for t in tickets) else self._reads
        tasks.spawn(self._request(served, tickets, places))

    async def _run_queued(self, served: Served, ticket: Ticket, places: Pass) -> None:
        """A call that only waited for the watermark, as most of a very wide run's do."""
        call, meter = ticket.call, served.meter
        meter.waiting -= 1
        meter.running += 1
        try:
            result = await attempt_one(served.lane.tool, call)
        finally:
            meter.waiting += 1
            meter.running -= 1
            self._overruns.release(places.give_back)
        self._note(served, call, result)
        ticket.finish(result)

    async def _request(self, served: Served, tickets: list[Ticket], places: Pass) -> None:
        marks = {_suspect_name(t.call): t.mark for t in tickets if t.mark}
        try:
            async with self.poison_detector.monitoring(marks) if marks else nullcontext():
                if served.spec.profile.lock is None and not any(t.call.ledgered for t in tickets):
                    results, down = await served.attempt(tickets, places)
                else:
                    tickets, results, down = await self._guards.attempt(served, tickets, places)
        finally:
            self._overruns.release(places.give_back)
        if down is not None:
            self._judge(served, tickets[0].call, down, served.probes.get(tickets[0]))
        for ticket, result in zip(tickets, results, strict=True):
            if served.cached and result.failure is None:
                self._cache.keep(served.spec, ticket.call, result)
            elif served.cached and down and served.breakers.open_to(ticket.tenant):
                result = await self._cache.find(served.spec, ticket.call, stale=True) or result
            ticket.finish(result)

    def _judge(self, served: Served, call: Call, down: bool, probed: Breaker | None) -> None:
        breakers, name = served.breakers, call.tool
        if probed is not None:
            moved = [probed]
            if not down:
                log.info("%s answers again, and its breaker is closed", name)
                moved += [breakers.shared] * (
                    breakers.shared.is_open and probed is not breakers.shared
                )
            for breaker in moved:
                breaker.probed(down)
        elif moved := breakers.observe(call.tenant, down, call.key if down else ""):
            whom = "all tenants" if breakers.shared in moved else f"the tenant {call.tenant}"
            log.warning("%s keeps failing, and its breaker is open for %s", name, whom)
            for waiting in served.lane.queue.take_all():
                self._admit(served, waiting)
        for breaker in moved:
            tenant = None if breaker is breakers.shared else call.tenant
            self._health.announce(name, tenant, breaker.is_open)


def _suspect_name(call: Call) -> str:
    return marker_key(call, f"{call.created_at}:{call.call}")
