"""How a run begins: making sure that its name is free, and taking in its request.

A submit that names no catalog may be for a run that has already finished. So the host looks in the
store and logs an `Admit`, and until then the run only collects its records. A turn of a thread then
waits once more, until the host logs `ThreadReady`.
"""

from hashlib import blake2b

from pydantic_core import to_json

from parl_core.machine import (
    agent_turns,
    agents,
    calls,
    deadlines,
    masking,
    planner,
    planning,
    program_turns,
    reuse,
    usage,
    verdict,
)
from parl_core.machine.call_state import CallState, Decided
from parl_core.machine.commands import AskAdmission, AwaitThread, Command
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_schemas.catalog import RULES
from parl_schemas.codec import encode, read_logged
from parl_schemas.errors import suggest
from parl_schemas.outcomes import ErrorCode, Status
from parl_schemas.records import RequestOptions, RunRecord, Submit, ThreadReady, Tokens

_RETRY_MS = 10_000


def new_run(submit: Submit, offset: int, at: int) -> Run:
    run = Run(submit.request_id, submit.tenant, at, at, offset)
    run.request.submit_offset, run.request.limits = offset, submit.limits
    return run


def hold(run: Run, record: RunRecord) -> None:
    """Until the run can begin."""
    request = run.request
    if request.early_records is None:
        assert type(record) is Submit
        request.early_records, request.catalog_to_pin = [], record.pin
    request.early_records.append(encode(record).decode())


def ask(run: Run) -> AskAdmission:
    request = run.request
    return AskAdmission(run.tenant, run.request_id, request.submit_offset, request.catalog_to_pin)


def ask_with_timer(run: Run) -> list[Command]:
    return [ask(run), deadlines.set_host_timer(run, run.now + _RETRY_MS, run.now)]


def release(run: Run) -> list[RunRecord]:
    """Gives the records that were held, the submit first."""
    request = run.request
    early, request.early_records, request.catalog_to_pin = request.early_records, None, None
    deadlines.forget_host_timer(run)
    records = [read_logged(text.encode()) for text in early or ()]
    assert type(records[0]) is Submit
    request.limits = records[0].limits  # A snapshot of format 1 has them only there.
    return records


def begin(tx: Transition, submit: Submit, fingerprint: str) -> None:
    run, request = tx.run, tx.run.request
    run.rules = min(tx.catalog.fleet.rules, RULES)
    request.fingerprint, request.question = fingerprint, submit.question
    request.options, request.context, request.parent = submit.brief, submit.context, submit.parent
    request.plan_by_model, request.answer_only = bool(submit.by_model), bool(submit.answer_only)
    if submit.context:
        request.context_bytes = len(to_json(submit.context))
    request.params, request.seed = submit.params, submit.seed
    if submit.secrets:
        masking.add_secrets(run, submit.secrets)
    request.thread, request.rerun_of = submit.thread, submit.rerun_of
    if tx.catalog.fleet.traced:
        _begin_trace(run, submit.traceparent)
    if submit.reuse:
        _add_recorded_calls(tx, submit)
    if submit.agent is not None:
        agents.set_up(tx, submit)
    elif submit.brief is not None or tx.catalog.fleet.tenants:
        _settle_tools(tx)
    if submit.thread is None or submit.parent is not None:
        _start(tx, submit)
    elif run.verdict.status is None:
        tx.set_phase(Phase.QUEUED)
        deadlines.hold_clock(run)
        hold(run, submit)
        tx.commands.append(await_thread(run))


def await_thread(run: Run) -> AwaitThread:
    assert run.request.thread is not None
    return AwaitThread(run.tenant, run.request_id, run.request.thread)


def on_tokens(tx: Transition, tokens: Tokens) -> None:
    """A client may stream its plan while the run is still queued."""
    if tx.run.phase is not Phase.QUEUED:
        planner.on_tokens(tx, tokens)
    elif usage.spend(tx, len(tokens.text)):
        hold(tx.run, tokens)


def on_thread_ready(tx: Transition, ready: ThreadReady) -> None:
    if tx.run.phase is Phase.QUEUED:
        tx.run.request.turn_came_at = tx.run.now
        submit, *streamed = release(tx.run)
        assert type(submit) is Submit
        _start(tx, submit)
        for tokens in streamed:
            assert type(tokens) is Tokens
            usage.spend(tx, -len(tokens.text))  # It is counted again as it is read.
            planner.on_tokens(tx, tokens)


def _start(tx: Transition, submit: Submit) -> None:
    deadlines.start_clock(tx)
    if tx.run.verdict.status is not None:
        return
    if tx.run.agent is not None:
        tx.set_phase(Phase.RUNNING)
        agent_turns.send_next(tx, tx.run.agent, [])
    else:
        planning.begin(tx)
        planner.begin(tx, submit)


def _begin_trace(run: Run, caller: str | None) -> None:
    """The ids come from the run's name, so that a replay gives the same."""
    ids = blake2b(f"{run.key}/{run.created_at}".encode(), digest_size=24).hexdigest()
    trace, flags = ids[:32], "01"
    if caller is not None:
        _, trace, run.request.caller_span, flags = caller.split("-")
    run.request.traceparent = f"00-{trace}-{ids[32:]}-{flags}"


def _add_recorded_calls(tx: Transition, submit: Submit) -> None:
    """For a rerun: the calls of the run before, which this run's steps may claim."""
    writes = 0
    for index, old in enumerate(submit.reuse or ()):
        if old.tool in tx.catalog.tools or old.tool in tx.catalog.machine_tools:
            status = Status.SUCCESS if old.error is None else Status.FAILED
            call = CallState(f"reused.{index}", old.tool, old.args, 0, status=status)
            call.output, call.error, call.writes_before = old.output, old.error, writes
            call.details = old.details
            writes += not program_turns.is_read(tx.catalog.tools[old.tool])
            if old.original_args is not None:
                call.decided = Decided(original_args=old.original_args)
            masking.learn_from_call(tx, calls.add(tx.run, call))
            reuse.add_unmatched(tx, call)


def _settle_tools(tx: Transition) -> None:
    """Limits the run to its tenant's tools, and fails it if the request lists any other."""
    request, known = tx.run.request, tx.catalog.tools_of(tx.run.tenant)
    options, asking = request.options or RequestOptions(), tx.catalog.asking_tool
    for name in options.tools or ():
        if name in asking:
            request.options = options.model_copy(update={"interactive": True})
        elif name not in known:
            error = f"tools: there is no tool named {name[:200]}{suggest(name[:200], known)}"
            verdict.fail(tx.run, ErrorCode.BAD_REQUEST, error)
            return
    if options.tools is None and known is not tx.catalog.tools:
        # The model is shown only the listed tools, and the parser knows no others.
        request.options = options.model_copy(update={"tools": sorted(known)})
