"""How a run begins: making sure that its name is free, and taking in its request.

A submit that names no catalog may be for a run that has already finished. So the host looks in the
store and logs an `Admit`, and until then the run only collects its records.
"""

from hashlib import blake2b

from pydantic_core import to_json

from parl_core.machine import agents, calls, deadlines, masking, planner, planning, reuse, verdict
from parl_core.machine.commands import AskAdmission, Command
from parl_core.machine.state import CallState, Run
from parl_core.machine.transition import Transition
from parl_schemas.catalog import RULES
from parl_schemas.codec import encode, read_logged
from parl_schemas.errors import suggest
from parl_schemas.outcomes import ErrorCode, Status
from parl_schemas.records import RequestOptions, RunRecord, Submit

_RETRY_MS = 10_000


def new_run(submit: Submit, offset: int, at: int) -> Run:
    run = Run(submit.request_id, submit.tenant, at, at, offset)
    run.request.submit_offset, run.request.limits = offset, submit.limits
    return run


def hold(run: Run, record: RunRecord) -> None:
    """Until the run is admitted."""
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
    if submit.secrets:
        masking.add_secrets(run, submit.secrets)
    deadlines.start_clock(tx)
    if tx.catalog.fleet.traced:
        _begin_trace(run, submit.traceparent)
    if submit.reuse:
        _add_recorded_calls(tx, submit)
    if submit.agent is not None:
        agents.begin(tx, submit)
        return
    planning.begin(tx)
    if _settle_tools(tx):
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
    for index, old in enumerate(submit.reuse or ()):
        if old.tool in tx.catalog.tools or old.tool in tx.catalog.machine_tools:
            status = Status.SUCCESS if old.error is None else Status.FAILED
            call = CallState(f"reused.{index}", old.tool, old.args, 0, status=status)
            call.output, call.error = old.output, old.error
            masking.learn_from_call(tx, calls.add(tx.run, call))
            reuse.add_unmatched(tx, call)


def _settle_tools(tx: Transition) -> bool:
    """Limits the run to its tenant's tools. False if the request lists any other."""
    request, known = tx.run.request, tx.catalog.tools_of(tx.run.tenant)
    listed = request.options.tools if request.options else None
    for name in listed or ():
        if name not in known:
            error = f"tools: there is no tool named {name[:200]}{suggest(name[:200], known)}"
            verdict.fail(tx.run, ErrorCode.BAD_REQUEST, error)
            return False
    if listed is None and known is not tx.catalog.tools:
        # The model is shown only the listed tools, and the parser knows no others.
        options = request.options or RequestOptions()
        request.options = options.model_copy(update={"tools": sorted(known)})
    return True
