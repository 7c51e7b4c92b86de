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

from parl_executor import metrics, progress
from parl_executor.calls.attempts import OUTAGE_FAILURES, attempt_one, failure_of
from parl_executor.calls.exclusive import ExclusiveAttempts
from parl_executor.calls.health import Health
from parl_executor.calls.meters import StatsPublisher
from parl_executor.calls.overruns import Overruns
from parl_executor.calls.shared_results import ResultCache, SingleFlight, cache_key
from parl_executor.calls.timeouts import Raised, run_with_timeout
from parl_executor.calls.tool_state import ToolState
from parl_executor.declaring.references import dependencies
from parl_executor.limits.breaker import Breaker
from parl_executor.limits.locks import Locks
from parl_executor.limits.queues import AttemptId, PendingCall, attempt_id
from parl_executor.limits.result_bytes import SMALL_BYTES, RunResultSizes
from parl_executor.limits.scheduler import Permit, Scheduler, ToolGate
from parl_executor.tool import BadArguments, Tool, entry_of, is_callable
from parl_infra.ledger import Ledger
from parl_infra.poison import CrashMarker, PoisonDetector, PoisonWork, marker_key
from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks
from parl_schemas.messages import Call, Warm, Withdraw
from parl_schemas.records import Failure, Result, RunRecord, Unserved
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

# A call's rank is its run's start time, less this many times its remaining path. So a long path
# goes first, and yet a waiting call is overtaken only for a bounded time.
_PATH_WEIGHT = 4

_Done = Callable[[RunRecord | None], None]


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
        log_progress: progress.Log | None = None,
    ) -> None:
        """`others` are tools that this executor does not serve, but that its tools depend on."""
        tools = list(tools)
        known = {tool.spec.name: tool for tool in (*others, *tools)}
        self.entry = entry_of(app, tools)
        self._settings = settings
        self._ledger = ledger
        self.calls_context = context = progress.logging_to(log_progress)
        self._reads, self._writes = Tasks(crash, context), Tasks(crash, context)
        self._background, self._cache_writes = Tasks(crash), Tasks(crash)
        self._scheduler = Scheduler(settings, store, crash, self._start)
        self._locks = Locks(store, settings.lease_ms, crash)
        self._overruns = Overruns(crash)
        self._exclusive = ExclusiveAttempts(ledger, self._locks, self._overruns, self._admit)
        self.poison_detector = PoisonDetector(store, crash)
        self.poison_detector.set_paused = self._scheduler.set_paused
        self.poison_detector.calls_running = self._count_running
        self._result_sizes = RunResultSizes()
        self._cache = ResultCache(store, settings.stale_ms, self._cache_writes)
        checks = (tool for tool in known.values() if tool.is_check)
        self._health = Health(checks, store, settings, self._background)
        self._states: Mapping[str, ToolState] = {
            tool.spec.name: ToolState(
                ToolGate(tool, self._scheduler.pools, settings), dependencies(tool, known), settings
            )
            for tool in tools
            if is_callable(tool)
        }
        self._meters = {name: state.meter for name, state in self._states.items()}
        self._stats = StatsPublisher(self._meters, store, app, crash)
        self._by_path = settings.call_order == "path"
        self._pending: dict[AttemptId, PendingCall] = {}
        self._flights: dict[str, SingleFlight] = {}

    def start(self) -> None:
        if self._states:
            self._scheduler.open()
            metrics.watch(self._meters)

    async def drain(self, seconds: float, *, reads: bool) -> None:
        """Starts no more calls. Waits for the running writes and, with `reads`, the reads too."""
        self._scheduler.close()
        await self._background.cancel()
        await asyncio.gather(
            self._writes.wait(seconds), self._reads.wait(seconds) if reads else self._reads.cancel()
        )

    async def close(self) -> None:
        self._scheduler.closed = True
        metrics.forget(self._meters)
        await self._cache_writes.wait(1)
        for tasks in (self._reads, self._writes, self._background, self._cache_writes):
            await tasks.cancel()
        await self.poison_detector.close()
        await self._overruns.close()
        await self._locks.close()
        await self._stats.close()
        await self._scheduler.pools.close()

    def _count_running(self) -> int:
        return len(self._writes) + sum(meter.running for meter in self._meters.values())

    def accepts(self, call: Call) -> bool:
        """Whether this executor has the call's tool, and the tool accepts the arguments."""
        try:
            self._states[call.tool].gate.tool.bind(call)
        except (KeyError, BadArguments):
            return False
        return True

    def submit(
        self,
        call: Call,
        done: _Done,
        data: bytes | None = None,
        fill_path_ms: Callable[[Call], None] | None = None,
        suspect: bool = False,
    ) -> PendingCall | None:
        """`done` gets the record to log, or None if the call was dropped. `data` is the encoded
        call, and `suspect` says that it may have killed a process. Only a call that may have to
        wait is given to `fill_path_ms`, and returned as a `PendingCall`."""
        state = self._states.get(call.tool)
        if state is None:  # The run pinned an older version of the app.
            done(Unserved(request_id=call.request_id, tenant=call.tenant, tool=call.tool))
            return None
        if not self._stats.has_new_calls:
            self._stats.on_call()
        if state.has_safeguards and (refusal := state.refusal(call, self.entry)) is not None:
            self._background.spawn(self._refuse(call, refusal, done))
            return None
        if call.agent is not None and not call.ledgered:
            # A redelivered model request may have ended, and must not be paid for twice. So it is
            # sent back. If the run still wants it, it comes again with turns, as the suspect.
            if suspect:
                done(call.result(failure=Failure.UNAVAILABLE, needs_turns=True))
                return None
            suspect = call.turn is not None
        simple = state.is_plain and not (call.ledgered or state.breakers.open_to(call.tenant))
        if simple and not suspect and self._scheduler.can_skip_queue(state.gate):
            self._scheduler.watermark.take()
            self._reads.spawn(self._run_at_once(state, call, done))
            return None
        if fill_path_ms is not None:
            fill_path_ms(call)
        name = attempt_id(call)
        if name in self._pending:  # A duplicate delivery. The first one's result serves both.
            self._pending[name].add_done_hook(partial(done, None))
            return None
        rank = call.created_at - _PATH_WEIGHT * call.path_ms if self._by_path else time.time()
        finish = partial(self._finish, state, name, done)
        pending = self._pending[name] = PendingCall(call, finish, rank, data)
        state.meter.waiting += 1
        if suspect and not call.ledgered:  # The ledger counts a write's deaths, as attempts.
            pending.crash_marker = CrashMarker()
        if not state.spec.profile.coalesce or call.fresh or pending.crash_marker:
            self._precheck(state, pending)
        elif (key := cache_key(call)) in self._flights:
            self._flights[key].join(pending)
        else:
            flight = self._flights[key] = SingleFlight(pending, partial(self._flights.pop, key))
            flight.join(pending)
            self._precheck(state, flight.pending)
        return pending

    async def _refuse(self, call: Call, refusal: Result, done: _Done) -> None:
        done(await self._decline(call, refusal))

    async def _decline(self, call: Call, result: Result) -> Result:
        """Goes through the ledger, since another executor may have run a duplicate attempt."""
        return await self._ledger.decline(call, result) if call.ledgered else result

    async def _run_at_once(self, state: ToolState, call: Call, done: _Done) -> None:
        state.meter.running += 1
        try:
            result = await attempt_one(state.gate.tool, call)
        finally:
            state.meter.running -= 1
            self._overruns.release(self._scheduler.release_unqueued)
        self._record(state, call, result)
        done(self._result_sizes.charge(call, result) if result.size > SMALL_BYTES else result)

    def _record(self, state: ToolState, call: Call, result: Result) -> None:
        state.meter.record(result)
        if result.failure is not Failure.ARGUMENTS:
            self._update_breakers(state, call, result.failure in OUTAGE_FAILURES, None)

    def _finish(self, state: ToolState, key: AttemptId, done: _Done, result: Result | None) -> None:
        pending = self._pending.pop(key)
        state.meter.waiting -= 1
        if result is not None and result.size > SMALL_BYTES:
            result = self._result_sizes.charge(pending.call, result)
        done(result)

    def withdraw(self, withdraw: Withdraw) -> None:
        if pending := self._pending.get(attempt_id(withdraw)):
            pending.drop()

    def warm(self, warm: Warm) -> None:
        async def work(state: ToolState) -> None:
            timeout_ms = state.spec.profile.timeout_ms or self._settings.tool_timeout_ms
            returned = await run_with_timeout(state.gate.tool.warm, timeout_ms, warm.tool)
            if isinstance(returned, Raised):
                _, cause = failure_of(returned, timeout_ms)
                log.warning("%s could not be warmed: %s", warm.tool, cause)
            await asyncio.sleep(0.05)  # The same hint comes on each partition.
            state.warming = False

        state = self._states.get(warm.tool)
        if state and not (state.warming or state.breakers.shared.is_open or self._scheduler.closed):
            state.warming = True
            self._background.spawn(work(state))

    def _precheck(self, state: ToolState, pending: PendingCall) -> None:
        needs_lookup = state.cached or state.deps or pending.crash_marker
        if needs_lookup or self._overruns.earlier_attempt(pending.call):
            self._background.spawn(self._precheck_async(state, pending))
        else:
            self._admit(state, pending)

    async def _precheck_async(self, state: ToolState, pending: PendingCall) -> None:
        if pending.open and (thread := self._overruns.earlier_attempt(pending.call)):
            await asyncio.wrap_future(thread)
        if pending.crash_marker and pending.open:
            call = pending.call
            try:
                pending.crash_marker = await self.poison_detector.read_marker(_marker_key(call))
                pending.alone = pending.alone or pending.crash_marker.deaths > 0
            except PoisonWork as poison:
                pending.finish(call.failed(Failure.PERMANENT, f"{call.tool} is deadly: {poison}"))
        if state.cached and pending.open and not pending.call.fresh:
            found = await self._cache.get(state.spec, pending.call, stale=False)
            if found is not None:
                pending.finish(found)
        if not pending.open:
            return
        if state.deps and (cause := await self._health.first_problem(state.deps, pending.tenant)):
            await self._reject(state, pending, cause, self._settings.health_interval_ms)
        else:
            self._admit(state, pending)

    def _admit(self, state: ToolState, pending: PendingCall) -> None:
        if not pending.open:
            return
        breaker = state.breakers.open_to(pending.tenant)
        if breaker is None or pending in state.probes:
            self._scheduler.submit(state.gate, pending)
        elif breaker.probe is None and not breaker.wait_ms:
            breaker.probe, state.probes[pending], pending.alone = pending, breaker, True
            pending.add_done_hook(partial(self._probe_ended, state, pending))
            self._scheduler.submit(state.gate, pending)
        else:
            cause = f"{state.spec.name} keeps failing, so its breaker is open"
            self._background.spawn(self._reject(state, pending, cause, breaker.wait_ms))

    def _probe_ended(self, state: ToolState, probe: PendingCall) -> None:
        breaker = state.probes.pop(probe)
        waiting, breaker.after_probe, breaker.probe = breaker.after_probe, [], None
        for pending in waiting:
            self._admit(state, pending)

    async def _reject(
        self, state: ToolState, pending: PendingCall, cause: str, wait_ms: int
    ) -> None:
        if not pending.open:
            return
        call = pending.call
        result = await self._cache.get(state.spec, call, stale=True) if state.cached else None
        if result is None:
            if not wait_ms and state.spec.profile.fallback is None:
                # A probe is running. With no fallback, the call waits for the probe's outcome.
                if (breaker := state.breakers.open_to(call.tenant)) and breaker.probe:
                    breaker.after_probe.append(pending)
                else:
                    self._admit(state, pending)
                return
            state.meter.turned_away += 1
            result = call.result(failure=Failure.UNAVAILABLE, error=cause, retry_after_ms=wait_ms)
            if state.breakers.open_to(call.tenant):
                result.last_failed_in = state.breakers.last_failed_in(call.tenant)
            result = await self._decline(call, result)
        pending.finish(result)

    def _start(self, gate: ToolGate, batch: list[PendingCall], permit: Permit) -> None:
        state = self._states[gate.tool.spec.name]
        first = batch[0]
        needs_full_path = first.call.ledgered or first.crash_marker or state.probes
        if state.is_plain and gate.unlimited and not needs_full_path:
            self._reads.spawn(self._run_queued(state, first, permit))
            return
        tasks = self._writes if any(each.call.ledgered for each in batch) else self._reads
        tasks.spawn(self._request(state, batch, permit))

    async def _run_queued(self, state: ToolState, pending: PendingCall, permit: Permit) -> None:
        """The short path for a call that waited only for the watermark, as in a very wide run."""
        call, meter = pending.call, state.meter
        meter.waiting -= 1
        meter.running += 1
        try:
            result = await attempt_one(state.gate.tool, call)
        finally:
            meter.waiting += 1
            meter.running -= 1
            self._overruns.release(permit.release)
        self._record(state, call, result)
        pending.finish(result)

    async def _request(self, state: ToolState, batch: list[PendingCall], permit: Permit) -> None:
        markers = {_marker_key(p.call): p.crash_marker for p in batch if p.crash_marker}
        try:
            async with self.poison_detector.monitoring(markers) if markers else nullcontext():
                if state.spec.profile.lock is None and not any(p.call.ledgered for p in batch):
                    results, down = await state.attempt(batch, permit)
                else:
                    batch, results, down = await self._exclusive.attempt(state, batch, permit)
        finally:
            self._overruns.release(permit.release)
        if down is not None:
            self._update_breakers(state, batch[0].call, down, state.probes.get(batch[0]))
        for pending, result in zip(batch, results, strict=True):
            if state.cached and result.failure is None:
                self._cache.put(state.spec, pending.call, result)
            elif state.cached and down and state.breakers.open_to(pending.tenant):
                result = await self._cache.get(state.spec, pending.call, stale=True) or result
            pending.finish(result)

    def _update_breakers(
        self, state: ToolState, call: Call, down: bool, probed: Breaker | None
    ) -> None:
        breakers, name = state.breakers, call.tool
        if probed is not None:
            changed = [probed]
            if not down:
                log.info("%s answers again, and its breaker is closed", name)
                if breakers.shared.is_open and probed is not breakers.shared:
                    changed.append(breakers.shared)
            for breaker in changed:
                breaker.probed(down)
        elif changed := breakers.observe(call.tenant, down, call.key if down else ""):
            whom = "all tenants" if breakers.shared in changed else f"the tenant {call.tenant}"
            log.warning("%s keeps failing, and its breaker is open for %s", name, whom)
            for waiting in state.gate.queue.take_all():
                self._admit(state, waiting)
        for breaker in changed:
            tenant = None if breaker is breakers.shared else call.tenant
            self._health.publish_breaker(name, tenant, breaker.is_open)


def _marker_key(call: Call) -> str:
    return marker_key(call, f"{call.created_at}:{call.call}")
