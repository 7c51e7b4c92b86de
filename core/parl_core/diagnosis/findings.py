"""What a person should know about a run, as sentences, the most urgent first."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from parl_schemas.diagnosis import Diagnosis, Finding, FindingCode, Phase
from parl_schemas.outcomes import ErrorCode, Outcome, Status, StepOutcome
from parl_schemas.tool_errors import failed_call, own_error

_LINE_CHARS = 300
_LISTED = 3

_SPENT = {
    "thread": "waiting for the thread's earlier turns",
    "plan": "waiting for the plan",
    "answer": "waiting for the model's answer",
    "blocked": "waiting for code that can take the agent's turn",
    "undo": "undoing steps",
    "engine": "in the engine",
    "outage": "in an outage, with the engine down",
    "approval": "with {} waiting for approval",
    "question": "with {} waiting for an answer",
    "settlement": "with {} waiting to be settled",
    "message": "with {} waiting for a message",
    "queue": "with {} queued",
    "run": "with {} running",
    "open": "with {} queued or running",
    "lost": "with {} lost, as its executor had stopped",
    "failed": "with {} failing and being retried",
}


class _Call(NamedTuple):
    """A call, and where the outcome has it."""

    call: StepOutcome
    step: int
    item: int
    superseded: bool
    alike: int = 0  # The step's further calls of which the same is true.

    @property
    def name(self) -> str:
        tool = self.call.fallback or self.call.tool
        if self.call.made_by is not None and not self.superseded:
            return f"the call to {tool} in the child run of step {self.step}"
        return (
            f"a replaced plan's call to {tool}" if self.superseded else f"step {self.step} ({tool})"
        )

    def finding(self, code: FindingCode, status: Status, text: str) -> Finding:
        more = f" The same holds for {self.alike:,} more of its calls." if self.alike else ""
        superseded = self.superseded or None
        return Finding(code, status, _sentence(text) + more, self.step, self.item, superseded)


def find(run: Outcome, timing: Diagnosis, other: Outcome | None) -> list[Finding]:
    steps = [(number, False, step.calls) for number, step in run.steps.items()]
    steps += [(index, True, [call]) for index, call in enumerate(run.superseded)]
    # Most steps of most runs simply succeeded, and need no second look.
    steps = [step for step in steps if any(map(_is_notable, step[2]))]

    def each(holds: Callable[[StepOutcome], object]) -> Iterator[_Call]:
        """The first such call of each step."""
        for number, superseded, calls in steps:
            if items := [item for item, call in enumerate(calls) if holds(call)]:
                yield _Call(calls[items[0]], number, items[0], superseded, len(items) - 1)

    children_in_doubt = {c.made_by for *_, calls in steps for c in calls if c.undo_in_doubt}

    def is_doubtful(call: StepOutcome) -> bool:
        if call.run is not None and call.run in children_in_doubt:
            return False  # What stands of a child is known only once its undos are settled.
        return call.needs_settling if run.ended_at else call.status is Status.UNKNOWN

    stands = list(each(_has_no_undo)) if run.ended_at and not run.answer_missing else []
    urgent = [
        *map(_undo_failed, each(_undo_has_failed)),
        *map(_doubt, each(is_doubtful)),
        *map(_settlement, each(lambda call: call.waits_for == "settlement")),
        *_waits(run, timing),
        *_ending(run, each(lambda call: call.undo and call.undo.status is Status.RUNNING)),
        *map(_settled, each(_is_settled) if run.revision else ()),
    ]
    result = list(_result(run, timing, other))
    if urgent and run.ended_at is None:  # They say where the time is going.
        result = [finding for finding in result if finding.code != "time"]
    return [*urgent, *result, *_stands(stands)]


def _is_notable(call: StepOutcome) -> bool:
    return call.status is not Status.SUCCESS or bool(call.undo or call.applied or _is_settled(call))


def _is_settled(call: StepOutcome) -> bool:
    return call.settled is not None and not call.in_doubt


def _undo_has_failed(call: StepOutcome) -> bool:
    return call.undo is not None and call.undo.status is Status.FAILED


def _has_no_undo(call: StepOutcome) -> bool:
    return call.undo is not None and not call.undo.tools and not call.in_doubt


def _undo_failed(at: _Call) -> Finding:
    assert at.call.undo is not None
    what = "a write of " * bool(at.call.run) + at.name
    text = f"{what} still stands: {_brief(at.call.undo.error)}"
    return at.finding("undo_failed", Status.FAILED, text)


def _doubt(at: _Call) -> Finding:
    call, error = at.call, _brief(at.call.error)
    code: FindingCode
    if call.undo_in_doubt:
        code, text = "undo_in_doubt", f"{at.name} happened, and {error}"
    elif call.status is Status.UNKNOWN:
        code, text = "write_in_doubt", f"{at.name} may or may not have happened: {error}"
    elif call.run is not None:
        code, text = "result_lost", f"{at.name} made writes that stand, and has no usable result"
    else:
        code, text = "result_lost", f"{at.name} happened, but gave no usable result: {error}"
    return at.finding(code, Status.UNKNOWN, text)


def _settlement(at: _Call) -> Finding:
    text = f"{at.name} is in doubt, and the run waits until it is settled: {_brief(at.call.error)}"
    return at.finding("settlement", Status.WAITING, text)


def _settled(at: _Call) -> Finding:
    call = at.call
    if call.undo is not None and call.undo.settled:
        subject, happened = f"the undo of {at.name}", call.undo.status is Status.SUCCESS
    else:
        subject, happened = at.name, call.status is not Status.FAILED
    found = "happened" if happened else "did not happen"
    text = f"{subject} was in doubt, and is settled: it {found}"
    return at.finding("settled", Status.CANCELLED, text)


def _waits(run: Outcome, timing: Diagnosis) -> Iterator[Finding]:
    if run.status is not Status.WAITING:
        return
    if run.is_blocked:
        yield Finding("blocked", Status.WAITING, _sentence(run.error or ""))
    timed = {one.step: one for one in timing.steps}
    for number, step in sorted(run.steps.items(), key=lambda pair: pair[1].waits_for or ""):
        if step.waits_for == "approval":
            phases = timed[number].phases
            waited = _duration(phases[-1].end - phases[-1].start if phases else 0)
            why = f": {_brief(step.error)}" if step.error else ""
            text = f"step {number} ({step.tool}) has waited {waited} for approval{why}"
            yield Finding("approval", Status.WAITING, _sentence(text), number)
        elif step.waits_for == "answer":
            item, call = next(pair for pair in enumerate(step.calls) if pair[1].waits_for)
            text = f"Step {number} asks: {_brief((call.args or {}).get('question'))}"
            yield Finding("answer", Status.WAITING, text, number, item)
        elif step.waits_for == "message":
            text = f"Step {number} waits for the message {(step.args or {}).get('name')}."
            yield Finding("message", Status.WAITING, text, number)


def _ending(run: Outcome, undoing: Iterator[_Call]) -> Iterator[Finding]:
    if run.ending is None:
        return
    state = "is being cancelled" if run.ending is Status.CANCELLED else "has failed, and is ending"
    running = (n for n, step in run.steps.items() if step.status is Status.RUNNING)
    if at := next(undoing, None):
        number, now = None if at.superseded else at.step, f": it is undoing {at.name}"
    elif (number := next(running, None)) is not None:
        now = f": it waits for step {number} ({run.steps[number].tool}), which has begun"
    else:
        now = ""
    yield Finding("ending", Status.UNDONE, f"The run {state}{now}.", number)


def _result(run: Outcome, timing: Diagnosis, other: Outcome | None) -> Iterator[Finding]:
    took, (where, slowest) = _duration(timing.until - run.created_at), _where_time_went(run, timing)
    failed = (n for n, step in run.steps.items() if step.status is Status.FAILED)
    first_failed = next(failed, None)
    if Status.FAILED not in (run.status, run.ending):
        verb = "cancelled after" if run.status is Status.CANCELLED else "took"
        text = _sentence(f"{verb if run.ended_at else 'running for'} {took}{where}")
        if first_failed is not None and (call := failed_call(run)):
            text += f" Step {first_failed} ({call.tool}) failed along the way"
            text += f": {_error(call, other)}." if own_error(call, other) else "."
        yield Finding("time", run.status, text, slowest)
    elif run.failed_step is not None and (call := failed_call(run)):
        name = f"step {run.failed_step} ({call.fallback or call.tool})"
        tries = f", after {call.attempts} attempts" if call.attempts > 1 else ""
        text = f"{name} failed the run{tries}: {_error(call, other)}"
        yield Finding("failure", Status.FAILED, _sentence(text), run.failed_step)
    elif run.error_code != ErrorCode.WRITE_IN_DOUBT:  # That has a finding of its own.
        is_slow = run.error_code == ErrorCode.TIMED_OUT
        text = _sentence(f"failed after {took}{where if is_slow else ''}: {_brief(run.error)}")
        if (call := failed_call(run)) and (own := own_error(call, other)):
            text += _sentence(f" The last error of {call.tool} itself: {_brief(own)}")
        step = slowest if is_slow or first_failed is None else first_failed
        yield Finding("failure", Status.FAILED, text, step)
    else:
        yield Finding("time", Status.FAILED, f"The run failed after {took}, for a write in doubt.")
    if down_ms := _total([phase for phase in timing.spent if phase.kind == "outage"]):
        text = f"An outage of the engine held it up for {_duration(down_ms)}."
        yield Finding("outage", Status.CANCELLED, text)


def _error(call: StepOutcome, other: Outcome | None) -> str:
    own = own_error(call, other)
    return f"{_brief(own)}; then {_brief(call.error)}" if own else _brief(call.error)


def _stands(writes: list[_Call]) -> Iterator[Finding]:
    if writes:
        names = ", ".join(at.name for at in writes[:_LISTED])
        more = f", and {len(writes) - _LISTED:,} more" if len(writes) > _LISTED else ""
        yield Finding("stands", Status.SKIPPED, f"Not undone, for want of an undo: {names}{more}.")


def _where_time_went(run: Outcome, timing: Diagnosis) -> tuple[str, int | None]:
    """The largest share of the critical path, and its step. One tool's calls count together, and
    so do a call's failures and back-offs."""
    groups: dict[tuple[str, str | None], list[Phase]] = {}
    for phase in timing.spent:
        kind: str = "failed" if phase.kind == "backoff" else phase.kind
        groups.setdefault((kind, None if kind == "outage" else phase.tool), []).append(phase)
    if not groups:
        return "", None
    (kind, tool), largest = max(groups.items(), key=lambda pair: _total(pair[1]))
    by_step = Counter[int | None]()
    for phase in largest:
        by_step[phase.step] += phase.end - phase.start
    [(step, _)] = by_step.most_common(1)
    who = (
        f"a chain of {len(by_step):,} {tool} steps" if len(by_step) > 1 else f"step {step} ({tool})"
    )
    how = _SPENT[kind].format(who)
    if kind in ("plan", "answer") and run.agent:
        how = "in the agent's turns"
    elif kind in ("plan", "answer") and run.language:
        how = f"in the program's own code{', or waiting for the model' * bool(run.question)}"
    return f", {_total(largest) / (timing.until - run.created_at):.0%} of it {how}", step


def _total(phases: list[Phase]) -> int:
    return sum(phase.end - phase.start for phase in phases)


def _duration(ms: int) -> str:
    """As the dashboard writes it."""
    for size, unit in ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")):
        if ms >= size:
            return f"{round(ms / size, 2 if ms < 10_000 else 1):g} {unit}"
    return f"{max(ms, 0)} ms"


def _brief(text: str | None) -> str:
    line = (text or "").strip().partition("\n")[0]
    return line if len(line) <= _LINE_CHARS else f"{line[: _LINE_CHARS - 1]}…"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "?", "!", "…")))
