"""Judges a simulation from outside: by the log, the effects and the published outcome.

Each violation carries the name of its checker: ends, raises, snapshot, one-outcome, once, honest,
approval, undo, waits, deadline or answer, and for an agent also blocks, goes-on or messages.
"""

from parl_orchestrator.fleet.changelog import load_run
from parl_schemas.codec import encode
from parl_schemas.messages import LOOK_UP
from parl_schemas.records import Decision, Failure, Result, Settlement
from tests.system.simulator.agents import checkers as agent_checkers
from tests.system.simulator.sequential import EXPLAINED, evaluate, joined
from tests.system.simulator.tools import READS, SOFT, TOOLS, UNDOS, fate, name_of, succeeds
from tests.system.simulator.world import Violation, require

_STREAM_FAULTS = ("stream broke", "stream lost a piece", "stream went silent")
_HOST_FAULTS = ("orchestrator crashed", "orchestrator crashed in a checkpoint", "owner went stale")


def check_round_trip(run, entries):
    if load_run(run.key, entries)[0] != run:
        raise Violation("snapshot", f"the run at offset {run.offset} came back changed")


def check_no_work_in_flight(machine, run):
    """Of a run that goes dormant, since no host would notice that work being lost."""
    if calls := machine.calls_in_flight(run):
        raise Violation("dormant", f"call {calls[0].call} is still in flight")


def check_same_outcome(first, second):
    require(encode(first) == encode(second), "one-outcome", "two different outcomes were published")


def check(sim):
    """Gives the injected cause that kept the answer from being compared, or None."""
    for name, times in sim.outside.applied.items():
        require(times == 1, "once", f"{name} was applied {times} times")
    if sim.agent:
        agent_checkers.check_writes(sim)
    require(sim.outcome is not None, "ends", "nothing is left to happen, and there is no outcome")
    has_code = sim.outcome.error_code is not None
    require(has_code == (sim.outcome.status == "FAILED"), "honest", "only a failure has a code")
    reported = _reported(sim.outcome)
    _check_honest(sim, reported)
    _check_approvals(sim)
    _check_undos(sim, reported)
    _check_waits(sim)
    _check_deadline(sim)
    _count(sim, reported)
    if sim.agent:
        agent_checkers.check_messages(sim)
    cause = _cause(sim, reported)
    if cause is None:
        (agent_checkers.check_answer if sim.agent else _check_answer)(sim)
    return cause


def _reported(outcome):
    calls = list(outcome.superseded)
    for step in outcome.steps.values():
        calls += step.children or [step]
    calls = [call for call in calls if call.tool in TOOLS]  # Not an agent's sleeps and receives.
    # Backwards, so that a write comes after the copy that a replan got of it, and replaces that.
    return {name_of(c.tool, c.args): c for c in reversed(calls) if c.args is not None}


def _happened(call):
    return call.status in ("SUCCESS", "UNDONE") or bool(call.applied)


def _undo_name(call):
    undo = TOOLS[call.fallback or call.tool].profile.undo
    if undo is None:
        return None
    destiny = fate(name_of(call.tool, call.args))
    output = destiny.output if destiny.end == "ok" or call.output else None  # Or it was looked up.
    return name_of(undo, {"args": call.args, "output": output})


def _check_honest(sim, reported):
    applied = sim.outside.applied
    for name in applied:
        if not name.startswith(UNDOS):
            require(name in reported, "honest", f"{name} was applied, and is not in the outcome")
    for name, call in reported.items():
        require(call.status not in ("RUNNING", "WAITING"), "honest", f"{name} is {call.status}")
        if call.tool not in READS and call.status != "UNKNOWN":
            detail = f"{name} is {call.status}, and was applied {applied[name]} times"
            require(_happened(call) == (name in applied), "honest", detail)


def _check_approvals(sim):
    approved_at = {}
    for offset, _, record in sim.log.records:
        if isinstance(record, Decision) and record.approve:
            for name in sim.person.approved.get(record.args_hash, ()):
                approved_at.setdefault(name, offset)
    asked = set()
    for name, (call, offset) in sim.writes.items():
        if call.tool in UNDOS:
            continue
        # The same step with other arguments is a write that a later plan reworded.
        place = (call.args["tag"], call.args.get("item"))
        if TOOLS[call.tool].profile.approval or place in asked:
            in_time = name in approved_at and approved_at[name] <= offset
            require(in_time, "approval", f"{name} was sent without its approval")
        asked.add(place)


def _completions(sim):
    """By call, the offset that showed it applied. Only an attempt's first result counts."""
    completed, seen = {}, set()
    for offset, _, record in sim.log.records:
        if isinstance(record, Settlement) and record.applied:
            completed.setdefault(record.call, offset)
        elif isinstance(record, Result) and (record.call, record.attempt) not in seen:
            seen.add((record.call, record.attempt))
            call, is_look_up, _ = record.call.partition(LOOK_UP)
            has_worked = record.failure in (None, Failure.OUTPUT)
            if has_worked and (not is_look_up or record.output["applied"]):
                completed.setdefault(call, offset)
    return completed


def _check_undos(sim, reported):
    applied, completed = sim.outside.applied, _completions(sim)
    due, is_undone = {}, sim.outcome.status != "SUCCESS" and not sim.outcome.answer_missing
    for name, call in reported.items():
        if not (undo := _undo_name(call)):
            continue
        if call.status != "UNKNOWN":
            detail = f"{name} is {call.status}, and was undone {applied[undo]} times"
            require((call.status == "UNDONE") == (undo in applied), "undo", detail)
        in_doubt = call.status == "UNKNOWN" and undo not in sim.writes
        if is_undone and name in applied and not in_doubt:
            done_at = completed.get(sim.writes[name][0].call)
            require(done_at is not None, "undo", f"{name} was undone before it completed")
            due[undo] = done_at, call.status

    standing = sum(status in ("SUCCESS", "FAILED") for _, status in due.values())
    error = sim.outcome.error or ""
    told = error.count("still stands") == standing or error.endswith(" more")
    require(told, "undo", f"{standing} writes could not be undone, and the error is: {error}")

    order = sorted(due, key=due.get, reverse=True)
    sent = [name for name in sim.writes if name.startswith(UNDOS)]
    require(sent == order, "undo", f"sent {sent}, where {order} was due")
    # An undo that is in doubt may land at any time.
    sure = [undo for undo in order if due[undo][1] == "UNDONE"]
    require([name for name in applied if name in sure] == sure, "undo", "applied out of order")


def _check_waits(sim):
    seen = set()
    for _, at, record in sim.log.records:
        if not isinstance(record, Result) or (name := (record.call, record.attempt)) in seen:
            continue
        seen.add(name)
        retry = sim.sent.get((record.call, record.attempt + 1))
        if retry and record.retry_after_ms and name in sim.sent:
            waited = retry.dispatched_at - at
            heeded = waited >= record.retry_after_ms or retry.tool != sim.sent[name].tool
            require(heeded, "waits", f"call {record.call} was retried after only {waited} ms")


def _is_shed(step):
    return step.status == "SKIPPED" and "deadline_ms" in step.error


def _check_deadline(sim):
    outcome = sim.outcome
    shed = [step for step in outcome.steps.values() if _is_shed(step)]
    if sim.catalog not in SOFT:
        require(not shed, "deadline", "a step was skipped for a deadline that the run has not")
        return
    near = outcome.created_at + SOFT[sim.catalog]
    for step in shed:
        allowed = not TOOLS[step.tool].profile.critical and step.ended_at >= near
        require(allowed, "deadline", f"{step.tool} was skipped, {step.ended_at - near} ms in")
    # Admission, approvals and a dead process each move the deadline.
    if sim.named or sim.embedded or any(entry[1] == "WAITING" for entry in outcome.journal):
        return
    for call in sim.sent.values():
        if call.attempt == 1 and not TOOLS[call.tool].profile.critical:
            late = call.dispatched_at - near
            require(late < 0, "deadline", f"call {call.call} ({call.tool}) began {late} ms late")


def _count(sim, reported):
    """So that a sweep shows that it reaches these."""
    sim.world.faults.update(
        {
            "(a call fell back)": sum(call.fallback is not None for call in reported.values()),
            "(a call was speculative)": sum(id.endswith("guess") and n == 1 for id, n in sim.sent),
            "(a write was looked up)": sum(LOOK_UP in id for id, _ in sim.sent),
            "(a step was shed)": sum(map(_is_shed, sim.outcome.steps.values())),
        }
    )


def _cause(sim, reported):
    """An outcome may give a cause only if the simulation injected it."""
    outcome, outside, faults = sim.outcome, sim.outside, sim.world.faults
    stalled = (name for name, (c, _) in sim.writes.items() if c.ledger_key in sim.store.stalled)
    doubted = outside.doubted.union(stalled)
    error = outcome.error or ""
    errors = [call.error or "" for call in reported.values()]
    unknown = {name: call for name, call in reported.items() if call.status == "UNKNOWN"}
    for name, call in unknown.items():
        injected = name in doubted or _undo_name(call) in doubted or faults["store emptied"]
        require(injected, "answer", f"{name} is UNKNOWN, though no fault touched it")

    broken = sum(faults[name] for name in _STREAM_FAULTS)
    if outcome.status == "CANCELLED":
        cause, injected = "cancelled", faults["cancelled"]
    elif _ran_out_of_time(outcome) or any("would time out" in e for e in errors):
        cause, injected = "deadline", faults["short deadline"]
    elif outcome.error_code == "stream_broken":
        cause, injected = "client's stream broke", broken
    elif "(after 4 attempts)" in error:
        cause, injected = "planner gave up", _planner_may_give_up(sim)
    elif "repairs)" in error:
        cause, injected = "plan not repaired", faults["plan had an error"] >= 3
    elif any("is deadly" in e for e in errors):
        cause, injected = "deadly", _deaths(sim) >= 4
    elif unknown:
        cause, injected = "unknown write", True
    elif (
        (outcome.error_code == "unserved" and sim.agent)
        or any("no executor serves" in e for e in errors)
        or (faults["tool reported unserved"] and _was_revoked(sim))
    ):
        cause, injected = "unserved", faults["tool reported unserved"]
    elif any(reported[name].status == "FAILED" for name in reported.keys() & outside.turned_away):
        cause, injected = "breaker", True
    elif changed := [name for name, call in reported.items() if _doubt_decided(sim, name, call)]:
        cause, injected = "doubt", doubted.issuperset(changed) or faults["store emptied"]
    else:
        return None
    require(injected, "answer", f"{outcome.status} ({error}), for a cause that was not injected")
    return cause


def _doubt_decided(sim, name, call):
    """A doubt may use up a retry. And a look-up can carry the result that its write could not."""
    id = name in sim.writes and sim.writes[name][0].call
    was_settled = any(type(r) is Settlement and r.call == id for *_, r in sim.log.records)
    was_open = was_settled or (f"{id}{LOOK_UP}1", 1) in sim.sent
    return was_open and (not _happened(call) or not succeeds(call.tool, fate(name)))


def _deaths(sim):
    """Embedded, a deploy kills the process too."""
    deploys = sum(entry[1] == "deploy" for entry in sim.world.trace) if sim.embedded else 0
    return deploys + sum(n for name, n in sim.world.faults.items() if "crashed" in name)


def _ran_out_of_time(outcome):
    """A failed write comes first in the error, and gives the code."""
    return outcome.error_code == "timed_out" or "; the run timed out" in (outcome.error or "")


def _planner_may_give_up(sim):
    """A change of owner can hold a request up for longer than the run waits."""
    faults = sim.world.faults
    return (
        faults["short deadline"] or sum(map(faults.__getitem__, _STREAM_FAULTS + _HOST_FAULTS)) >= 4
    )


def _was_revoked(sim):
    """A write that is being taken back gets no further attempt, whatever its last error was."""
    return any(entry[1] == "revoke" for entry in sim.world.trace)


def _before_undo(step):
    if step.status != "UNDONE":
        return step.status.value, step.output
    return ("FAILED", None) if step.applied else ("SUCCESS", step.output)


def _check_answer(sim):
    outcome = sim.outcome
    told = sorted(sim.streams.told.items(), key=lambda pair: -len(pair[0]))
    graph = next((graph for text, graph in told if outcome.plan.endswith(text)), None)
    require(graph is not None, "answer", f"nobody wrote this plan ({outcome.error})")
    shed = {graph.nodes[n - 1].tag for n, step in outcome.steps.items() if _is_shed(step)}
    expected = evaluate(graph, sim.submit.question is not None, shed)
    steps = [_before_undo(step) for step in outcome.steps.values()]
    if expected.answer is EXPLAINED:
        left = joined((step.status, step.output) for step in outcome.steps.values())
        is_cut_short = _planner_may_give_up(sim) or sim.world.faults["cancelled"]
        drafts = (None, joined(expected.steps)) if is_cut_short else ()
        expected = expected._replace(answer=outcome.answer if outcome.answer in drafts else left)
    found = (outcome.status.value, outcome.answer, steps)
    if found != expected:
        raise Violation("answer", f"got {found}, expected {tuple(expected)}")
