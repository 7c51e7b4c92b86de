"""What a step was doing at each moment, from its planning to its end."""

from collections.abc import Container, Iterator
from dataclasses import replace

from parl_core.diagnosis.history import OPEN
from parl_core.machine.deadlines import OUTAGE_MS
from parl_schemas.built_ins import SLEEP
from parl_schemas.diagnosis import Activity, Phase, ServerOutage
from parl_schemas.outcomes import Attempt, Downtime, Outcome, Status, StepOutcome
from parl_schemas.records import Failure

_GIVEN_UP = (Status.FAILED, Status.CANCELLED, Status.SKIPPED)  # If no attempt has ended.
# A tool that ran, or a person who had yet to decide, would have taken as long with no outage.
_NEED_THE_ENGINE = {"plan", "held", "queue", "open", "lost", "backoff", "answer", "undo", "engine"}
_NEED_REDIS = {"queue", "open", "undo", "engine"}


def of_step(step: StepOutcome, ready: int, held_until: int, end: int) -> list[Phase]:
    """A `for` is as slow as its last item, so that item stands for it."""

    def end_of(call: StepOutcome) -> int:
        return end + 1 if call.status in OPEN else call.ended_at or 0

    nested = sorted((child for child in step.children if child.nested), key=end_of)
    calls = [max(one.items or [one], key=end_of) for one in (*nested, step)]
    phases: list[Phase] = []
    at = step.planned_at or end

    def reach(to: int, kind: Activity, tool: str | None = None) -> None:
        nonlocal at
        until = max(at, min(to, end))
        if until > at or kind in ("run", "failed"):  # An attempt shows however short it was.
            phases.append(Phase(kind, at, until, tool))
        at = until

    def idle_until(to: int) -> None:
        if to > at:
            reach(min(ready, to), "inputs")
            if to >= held_until:
                reach(held_until, "held")
            reach(to, "engine")

    for call in calls:
        for phase in _of_call(call, end):
            idle_until(phase.start)
            reach(phase.end, phase.kind, phase.tool)
    idle_until(end)
    return phases


def _of_call(call: StepOutcome, end: int) -> Iterator[Phase]:
    """An outcome lists a call's attempts only once one has failed."""
    attempts, is_open = list(call.history or ()), call.status in OPEN
    sent = call.queued_at or call.started_at or end
    if call.tool == SLEEP and call.attempts:
        yield Phase("run", sent, min(sent + (call.args or {}).get("ms", 0), end), call.tool)
        return
    if call.run is not None:
        yield Phase("run", sent, call.ended_at or end, call.tool)
        return
    if call.attempts > (attempts[-1].number if attempts else 0):
        # An executor reports an attempt's start only together with its result.
        has_result = not (attempts or is_open or call.status in _GIVEN_UP)
        start, stop = (call.started_at, call.ended_at) if has_result else (None, None)
        attempts.append(Attempt(call.attempts, sent, start, stop, tool=call.fallback))
    for attempt, following in zip(attempts, [*attempts[1:], None], strict=False):
        tool, ended = attempt.tool or call.tool, attempt.ended_at or end
        started = attempt.started_at or attempt.queued_at
        yield Phase("queue", attempt.queued_at, started, tool)
        yield Phase(_kind_of(attempt), started, ended, tool)
        if following is not None:
            is_next = following.number == attempt.number + 1
            yield Phase("backoff" if is_next else "failed", ended, following.queued_at, tool)
        elif attempt.error and is_open:
            yield Phase("backoff", ended, end, tool)


def _kind_of(attempt: Attempt) -> Activity:
    if attempt.failure == Failure.LOST:
        return "lost"
    return "failed" if attempt.error else "run" if attempt.ended_at else "open"


def overlay(phases: list[Phase], over: Phase, kinds: Container[str] | None = None) -> list[Phase]:
    """Puts `over` in place of whatever it overlaps, or only of those `kinds`."""
    result = []
    for phase in phases:
        start, end = max(phase.start, over.start), min(phase.end, over.end)
        if start >= end or (kinds is not None and phase.kind not in kinds):
            result.append(phase)
            continue
        middle = replace(phase, kind=over.kind, start=start, end=end)
        parts = (replace(phase, end=start), middle, replace(phase, start=end))
        result += [part for part in parts if part.end > part.start]
    return result


def with_outages(phases: list[Phase], run: Outcome, outages: list[ServerOutage]) -> list[Phase]:
    for down in run.downtime or ():
        if down.tool is None:
            phases = overlay(phases, Phase("outage", down.since, down.until), _NEED_THE_ENGINE)
        else:  # Nobody logs when the executors came back, but a call's wait ends then.
            phases = [
                replace(phase, kind="outage") if _was_unserved(phase, down) else phase
                for phase in phases
            ]
    for outage in outages:
        phases = [part for phase in phases for part in _in_outage(phase, run, outage)]
    return phases


def _in_outage(phase: Phase, run: Outcome, outage: ServerOutage) -> list[Phase]:
    """A wait that ended while the server was still down was not a wait for that server."""
    if phase.end < outage.until - OUTAGE_MS:
        return [phase]
    kinds = _NEED_THE_ENGINE
    if outage.server == "redis":  # A model needs no Redis, but a run's admission may.
        kinds = _NEED_REDIS if run.question else _NEED_REDIS | {"plan"}
    return overlay([phase], Phase("outage", outage.since, outage.until), kinds)


def _was_unserved(phase: Phase, down: Downtime) -> bool:
    is_waiting = phase.kind in ("queue", "open", "lost") and phase.tool == down.tool
    return is_waiting and phase.start <= down.until <= phase.end
