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
    """Notes the call's place among the writes, by which a later program claims a read."""
    is_write = tx.catalog.tools[step.plan.tool].profile.ledgered
    for call in tx.run.calls_of(step):
        call.writes_before = program.writes
        if is_write and call.id == str(step.plan.id) and call.copy_of is None:
            reuse.forget_unmatched_reads(tx)
            planning.set_failed_write(tx.run, None)
    program.writes += is_write


def _on_end(tx: Transition, agent: AgentState, program: Program, finish: Finish) -> None:
    try:
        end = ProgramEnd.model_validate(finish.output)
    except ValidationError:
        end = ProgramEnd(error=_NOT_ITS_TO_DO)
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
    problem = f"line {end.line}: " * bool(end.line) + printable(end.error or "", 2000)
    if end.name is not None:
        tools = planning.callable_tools(tx)
        names = (python for python, own in tx.catalog.python_names.items() if own in tools)
        problem += suggest(end.name[:200], names)
    step = run.graph.steps.get(program.base_id + end.call) if end.call else None
    if step is not None and step.status is not Status.FAILED:
        step = None
    if run.phase is Phase.PLANNING:  # The model may yet say that it was only thinking.
        agent_turns.stop(tx, agent)
        agents.mark_ended(agent)
        planning.add_error(run, problem)
    elif planner.may_repair(tx):
        is_write = step is not None and tx.catalog.tools[step.plan.tool].profile.ledgered
        # A rewording that was denied leaves nothing undone, as the first wording was made.
        if step and is_write and step.plan.tool not in run.reusable.unmatched_calls:
            planning.set_failed_write(run, problem)
        redo = [call.id for call in run.calls_of(step) if not call.applied] if step else []
        planner.reject(tx, "".join(run.plan.pieces), [problem], redo)
    else:
        _end_steps(tx, program, uncaught=step)
        if step is not None:
            verdict.fail_for_step(run, step)
        planner.reject(tx, "", [problem])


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
        verdict.fail(run, ErrorCode.STEP_FAILED, run.plan.failed_write)
    elif run.request.question and (problems or not program.has_answer or failed_writes(tx)):
        planner.ask_for_answer(tx)
    elif problems:
        verdict.fail(run, ErrorCode.BAD_ANSWER, problems[0])
    else:
        verdict.answer(run, agent.output)
        events.add_answer(run)
