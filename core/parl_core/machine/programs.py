"""Acts on a program's replies: its calls become steps, and its end an answer or a repair.

A program shares its interpreter with the code that runs it, so a reply is trusted no more than an
agent's. The machine checks each tool itself, and holds writes until the text has ended.
"""

from pydantic import ValidationError
from pydantic_core import to_json

from parl_core.machine import (
    agent_turns,
    agents,
    answers,
    approvals,
    calls,
    events,
    graph,
    masking,
    planner,
    planning,
    program_turns,
    reuse,
    usage,
    verdict,
)
from parl_core.machine.failed_writes import failed_writes
from parl_core.machine.state import AgentState, Phase, Program, Step
from parl_core.machine.transition import Transition
from parl_schemas.abi import (
    AgentCommand,
    Ask,
    CallTool,
    CancelCall,
    CheckCall,
    Fault,
    Finish,
    Log,
    ProgramEnd,
    Sleep,
    as_step,
)
from parl_schemas.agents import AgentReply
from parl_schemas.errors import suggest
from parl_schemas.masking import secrets_in
from parl_schemas.outcomes import ErrorCode, Status
from parl_schemas.plan_text import shorten
from parl_schemas.shapes import Shape, as_received
from parl_schemas.values import printable

_PRINTED_CHARS = 200_000
_UNUSED = "the program did not need it"
_NOT_ITS_TO_DO = "the program gave a command that only an agent may give"


def advance(tx: Transition, agent: AgentState) -> None:
    assert agent.program is not None
    ended = (id for id in tx.ended_steps if id > agent.program.base_id)
    if agents.may_take_turn(tx.run, agent, ended):
        results = agents.take_results(tx.run, agent)
        program_turns.send_next(tx, agent, results, planning.callable_tools(tx))


def on_reply(tx: Transition, reply: AgentReply) -> None:
    if (agent := agents.take_reply(tx, reply)) is None or (program := agent.program) is None:
        return
    logs = [command for command in reply.commands if type(command) is Log]
    _keep_printed(program, "".join(log.text for log in logs))
    finish = next((command for command in reply.commands if type(command) is Finish), None)
    if finish is not None or reply.fault is not None:
        agents.mark_ended(agent)
    if reply.fault is Fault.DIVERGED:  # Another release of PARL has taken the instance over.
        planning.run_program_again(tx, "the program could not be replayed")
    elif reply.fault is not None and program.looks_ahead and any(log.line == 0 for log in logs):
        planning.run_program_again(tx, "looking ahead went past a limit", looks_ahead=False)
    elif reply.fault is Fault.MODULE:
        verdict.fail(tx.run, ErrorCode.UNSERVED, printable(reply.error or ""))
    elif reply.fault is not None:
        line = next((log.line for log in logs if log.line), None)
        _on_error(tx, agent, ProgramEnd(error=f"the program failed: {reply.error}", line=line))
    elif finish is not None:
        _on_end(tx, agent, program, finish)
    elif cause := agents.over_quota(tx, agent):
        verdict.fail(tx.run, ErrorCode.LIMIT, f"the program {cause}")
    else:
        for command in reply.commands:
            if tx.run.verdict.status is None and (error := _obey(tx, program, command)):
                _on_error(tx, agent, ProgramEnd(error=error, line=getattr(command, "line", None)))
                return


def _keep_printed(program: Program, text: str) -> None:
    """Its start and its end, as a prompt would have it."""
    if text:
        program.printed = shorten(program.printed + text, _PRINTED_CHARS)


def _obey(tx: Transition, program: Program, command: AgentCommand) -> str | None:
    """Gives the program's error, if the command shows one."""
    run = tx.run
    match command:
        case CallTool() | CheckCall() if command.tool not in program.reads:
            return f"there is no tool named {command.tool[:200]}"
        case CheckCall():
            return _misfit(tx, command)
        case Sleep() if cause := agents.sleeps_too_long(tx, command):
            return f"the program {cause}"
        case CallTool() | Sleep() | Ask(op="ask", tools=None):
            if not planning.is_new_id(run, id := program.base_id + command.id):
                return _NOT_ITS_TO_DO
            if isinstance(command, Ask) and not command.question.strip():
                return _NOT_ITS_TO_DO
            line = program.base_line + (command.line or 0)
            if step := planning.add_program_step(tx, id, line, *as_step(command)):
                _count(tx, program, step)
        case CancelCall():
            if step := run.graph.steps.get(program.base_id + max(command.id, 1)):
                agents.cancel(tx, step, _UNUSED)
        case _ if not isinstance(command, Log):
            return _NOT_ITS_TO_DO
    return None


def _misfit(tx: Transition, check: CheckCall) -> str | None:
    spec = tx.catalog.tools[check.tool]
    received = as_received(check.args, Shape.of(spec.parameters), floats=True)
    for name, value in check.args.items():
        if name in spec.secret:
            masking.add_secrets(tx.run, sorted(secrets_in(check.args, [name])))
        problems = approvals.misfits(spec, {name: value})
        if problems and approvals.misfits(spec, {name: received[name]}):
            hidden = f"wrong arguments: {name} does not fit its schema"
            return f"{check.tool} got {hidden if name in spec.secret else problems[0]}"
    return None


def _count(tx: Transition, program: Program, step: Step) -> None:
    """Notes the call's place among the writes and waits, by which a later program claims a read."""
    run, spec = tx.run, tx.catalog.tools[step.plan.tool]
    is_ordered = not program_turns.is_read(spec)
    for call in run.calls_of(step):
        call.writes_before = program.writes
        if is_ordered and call.id == str(step.plan.id) and call.copy_of is None:
            reuse.forget_reads(tx)
            # The same tool, or one that the broken program did not have, takes the failure over.
            failed = run.plan.failed_write
            if failed and spec.profile.ledgered and spec.name not in failed[1]:
                planning.set_failed_write(run, None)
    program.writes += is_ordered


def _on_end(tx: Transition, agent: AgentState, program: Program, finish: Finish) -> None:
    try:
        end = ProgramEnd.model_validate(finish.output)
    except ValidationError:
        end = ProgramEnd(error=_NOT_ITS_TO_DO)
    if end.is_empty and not tx.run.request.question:  # With one, the model just answers.
        end.error = "the plan has no code; write a statement such as: finish(tool(name=value))"
    if end.error is not None:
        _on_error(tx, agent, end)
        return
    usage.spend(tx, len(to_json(end.value)))
    agents.mark_ended(agent, end.value)
    program.has_answer = end.is_answer
    _end_steps(tx, program)
    reuse.forget_unmatched_reads(tx)


def _end_steps(tx: Transition, program: Program, uncaught: Step | None = None) -> None:
    """The program has caught every other failure, or has had no use for the call."""
    for id, step in tx.run.graph.steps.items():
        if id > program.base_id and step is not uncaught:
            if step.ended_at is None:
                agents.cancel(tx, step, _UNUSED)
            graph.tolerate(step)


def _on_error(tx: Transition, agent: AgentState, end: ProgramEnd) -> None:
    run, program = tx.run, agent.program
    assert program is not None
    step = run.graph.steps.get(program.base_id + end.call) if end.call else None
    if step is not None and step.status is not Status.FAILED:
        step = None
    problems = _problems(tx, program, end)
    # A rewording that fails leaves nothing undone, as the first wording was made.
    is_rewording = step is not None and step.plan.tool in run.reusable.unmatched_calls
    own = run.calls_of(step) if step else []
    was_denied = not is_rewording and any(c.decided and not c.decided.approved for c in own)
    if run.phase is Phase.PLANNING:  # The model may yet say that it was only thinking.
        agent_turns.stop(tx, agent)
        agents.mark_ended(agent)
        planning.add_error(run, problems[0])
    elif planner.may_repair(tx) and not was_denied:
        if step and tx.catalog.tools[step.plan.tool].profile.ledgered and not is_rewording:
            others = tuple(tool for tool in program.reads if tool != step.plan.tool)
            planning.set_failed_write(run, (problems[0], others))
        redo = [call.id for call in own if not call.applied]
        planner.reject(tx, "".join(run.plan.pieces), problems, redo)
    else:
        _end_steps(tx, program, uncaught=step)
        if step is None:
            planner.reject(tx, "", problems)
        else:
            verdict.fail_for_step(run, step)


def _problems(tx: Transition, program: Program, end: ProgramEnd) -> list[str]:
    """The first is for people too, and any other for the model alone."""
    place, error = f"line {end.line}: " * bool(end.line), printable(end.error or "", 2000)
    if end.name is not None:
        tools = planning.callable_tools(tx)
        names = (python for python, own in tx.catalog.python_names.items() if own in tools)
        error += suggest(end.name[:200], names)
    kind = error.partition(":")[0]
    if kind.isidentifier() and kind != "SyntaxError" and masking.may_be_unknown(tx, program):
        return [f"{place}{kind} {events.WITHHELD}", place + error]
    return [place + error]


def on_catalog_change(tx: Transition) -> None:
    """A program starts reads early and out of order, so it must know if one has become a write."""
    if (program := tx.run.program) is None or tx.run.verdict.status is not None:
        return
    tools = tx.catalog.tools
    changed = {t for t, was in program.reads.items() if was and not program_turns.is_read(tools[t])}
    if changed and tx.run.phase is not Phase.JOINING:
        for call in calls.running(tx.run):
            call.lacks_safeguard |= call.tool in changed
        planning.run_program_again(tx, f"a deploy has made {min(changed)} a write")


def conclude(tx: Transition, agent: AgentState, program: Program) -> None:
    """Every step has ended."""
    run, schema = tx.run, tx.run.request.output_schema
    if not agent.has_ended:
        if not agent.is_taking_turn:
            verdict.fail(run, ErrorCode.BAD_PLAN, "the program waits for nothing that can come")
        return
    problems = answers.problems(agent.output, schema) if schema else []
    if run.plan.failed_write is not None:
        verdict.fail(run, ErrorCode.STEP_FAILED, run.plan.failed_write[0])
    elif run.request.question and (problems or not program.has_answer or failed_writes(tx)):
        planner.ask_for_answer(tx)
    elif problems:
        verdict.fail(run, ErrorCode.BAD_ANSWER, problems[0])
    else:
        verdict.answer(run, agent.output)
        events.add_answer(run)
