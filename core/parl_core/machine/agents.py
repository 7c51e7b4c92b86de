"""An agent as a run's planner: its commands become steps, and their results its next turn.

One turn is out at a time, and whatever ends meanwhile goes into the next. A step's id is that of
the command that asked for it.
"""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from parl_core.machine import (
    agent_turns,
    answers,
    events,
    graph,
    masking,
    schema_check,
    usage,
    verdict,
    versions,
)
from parl_core.machine.kinds import kind_of, receive
from parl_core.machine.state import AgentState, Run, Step
from parl_core.machine.transition import Transition
from parl_core.plan import PlanStep
from parl_schemas.abi import (
    AgentRequest,
    Ask,
    CallAgent,
    CallTool,
    CancelCall,
    CheckCall,
    Fail,
    Fault,
    Finish,
    Log,
    Sleep,
    as_step,
)
from parl_schemas.agents import AgentReply, ThreadMessages, model_tool, own_tools
from parl_schemas.catalog import find_agent
from parl_schemas.errors import UnknownAgent, suggest
from parl_schemas.masking import secrets_in
from parl_schemas.outcomes import ErrorCode, Status
from parl_schemas.records import Send, Submit
from parl_schemas.threads import MESSAGES_BYTES
from parl_schemas.values import printable

_MAX_LOG_CHARS = 64_000
_LAST_WORDS_CHARS = 16_000
_CANCELLED = "the agent cancelled it"


class _Refused(Exception):
    """A command that fails the run. The message completes the sentence "The agent NAME ..."."""


def set_up(tx: Transition, submit: Submit) -> None:
    """From now on the run can take messages. Its first turn may have to wait for its thread."""
    run, name = tx.run, submit.agent
    assert name is not None
    try:
        entry = find_agent(tx.catalog.agents_of(run.tenant), name, submit.version)
    except UnknownAgent as error:
        verdict.fail(run, ErrorCode.BAD_REQUEST, str(error))
        return
    agent = run.agent = AgentState(name, submit.version or entry.pick(run.key), submit.intent or {})
    version, misfit = agent_turns.version_of(tx, agent), f"the intent does not fit {name}"
    if version.app is not None:  # Its executor checks the intent, as it does a tool's arguments.
        masking.add_secrets(run, sorted(secrets_in(agent.intent, entry.spec.secret)))
    elif (schema := version.parameters) and (
        problems := schema_check.problems(agent.intent, schema, misfit)
    ):
        verdict.fail(run, ErrorCode.BAD_REQUEST, problems[0])


def _fail(tx: Transition, agent: AgentState, fault: Fault, what: str) -> None:
    agent.fault = fault
    verdict.fail(tx.run, ErrorCode.AGENT_FAILED, f"the agent {agent.name} {what}")


def take_reply(tx: Transition, reply: AgentReply) -> AgentState | None:
    """Records a turn that was taken, and gives its agent. None if there is nothing to act on."""
    agent = agent_turns.taking_turn(tx)
    if agent is None or reply.turn != len(agent.reply_digests):
        return None  # A duplicate, or late.
    if reply.program != (agent.program and agent.program.number):
        return None
    if reply.replay_from is not None:
        agent_turns.send_again(tx, max(reply.replay_from, 0))
        return None
    if reply.mismatch is not None:
        cause = f"the code of {agent.name} does not fit this run: {printable(reply.mismatch)}"
        agent_turns.block(tx, agent, f"{cause}. Deploy code that does, or cancel the run")
        return None
    if agent.turns.blocked is not None:
        agent_turns.unblock(tx.run, agent)
    agent.reply_digests.append(reply.digest)
    if reply.intent is not None:
        agent.intent = reply.intent
    agent.memory_bytes = reply.memory_bytes
    agent.took_us += reply.took_us
    events.add(tx.run, "turn", [reply.turn, reply.memory_bytes, reply.took_us, reply.restored])
    _log(tx, agent, reply)
    return agent


def over_quota(tx: Transition, agent: AgentState) -> str | None:
    quota_ms = tx.catalog.policy(tx.run.tenant).max_agent_time_ms
    is_over = quota_ms is not None and agent.took_us > quota_ms * 1000
    return f"has run for over {quota_ms:,} ms (max_agent_time_ms)" if is_over else None


def on_reply(tx: Transition, reply: AgentReply) -> None:
    if (agent := take_reply(tx, reply)) is None:
        return
    if reply.fault is Fault.INTENT:
        agent.has_ended = True
        misfit = f"the intent does not fit {agent.name}: {printable(reply.error or '')}"
        verdict.fail(tx.run, ErrorCode.BAD_REQUEST, misfit)
    elif reply.fault is not None:
        agent.has_ended = True
        _fail(tx, agent, reply.fault, f"failed: {printable(reply.error or reply.fault)}")
    elif finish := next((command for command in reply.commands if type(command) is Finish), None):
        mark_ended(agent, finish.output)
        if reply.messages is not None:
            _keep_messages(tx.run, agent, reply.messages)
        for step in tx.run.graph.steps.values() if tx.run.graph.open_steps else ():
            cancel(tx, step, "the agent finished without it")
    elif cause := over_quota(tx, agent):
        _fail(tx, agent, Fault.TIME, cause)
    else:
        try:
            _add_steps(tx, agent, reply)
        except _Refused as refusal:
            _fail(tx, agent, Fault.REFUSED, str(refusal))


def _keep_messages(run: Run, agent: AgentState, messages: ThreadMessages) -> None:
    if len(to_json(messages.items)) <= MESSAGES_BYTES:
        agent.messages = messages
    else:
        kept = "so its thread keeps only its prompt, calls and answer"
        events.add_note(run, f"the run's messages are over {MESSAGES_BYTES:,} bytes, {kept}")


def _log(tx: Transition, agent: AgentState, reply: AgentReply) -> None:
    if not (text := "".join([command.text for command in reply.commands if type(command) is Log])):
        return
    room = max(_MAX_LOG_CHARS - agent.logged_chars, 0)
    if len(text) > room:
        events.add_note_once(tx.run, f"the agent's log was cut at {_MAX_LOG_CHARS:,} characters")
        last_words = text[room:][-_LAST_WORDS_CHARS:] if reply.fault else ""  # A traceback, say.
        text = text[:room] + last_words
    if text:
        agent.logged_chars += len(text)
        if agent.held_log or masking.may_learn_more(tx):
            agent.held_log.append(text)
        else:
            events.add(tx.run, "log", text)


def end(tx: Transition, agent: AgentState) -> None:
    """The run is ending, so it will learn of no more secrets."""
    run, program = tx.run, agent.program
    if program and run.verdict.status is not Status.SUCCESS and masking.may_be_unknown(tx, program):
        agent.held_log = [events.WITHHELD] * bool(agent.held_log)
    for text in agent.held_log:
        events.add(run, "log", text)
    agent.held_log = []
    receive.note_unread(run)


def _add_steps(tx: Transition, agent: AgentState, reply: AgentReply) -> None:
    """A call that is asked for and cancelled in the same turn never starts. An app agent's still
    gets a step, or on a replay it would be matched with a later call that is like it."""
    run, limit, before = tx.run, tx.limits.max_steps, len(tx.run.graph.steps)
    is_app_agent = agent_turns.version_of(tx, agent).app is not None
    cancelled = dict.fromkeys(
        command.id for command in reply.commands if type(command) is CancelCall
    )
    for id in cancelled:
        if id in run.graph.steps:
            cancel(tx, run.graph.steps[id], _CANCELLED)
    allowed = _allowed_tools(tx, agent)
    for command in reply.commands:
        if isinstance(command, CancelCall | CheckCall | Log | Finish | Fail):
            continue
        if command.id in run.graph.steps:
            raise _Refused(f"used the id {command.id} twice")
        if command.id in cancelled and not is_app_agent:
            continue
        if run.graph.size >= limit:
            raise _Refused(f"went past the limit of {limit:,} steps (max_steps)")
        try:
            tool, args = _call(tx, agent, command, allowed)
        except _Refused:
            versions.add_newer_entries(tx, reply.catalog or run.catalog)
            allowed = _allowed_tools(tx, agent)
            tool, args = _call(tx, agent, command, allowed)
        if usage.tokens_left(run) == 0 and tool == model_tool(agent.name):
            usage.fail_for_tokens(run)
            break
        literals = {name: ["lit", value] for name, value in args.items()}
        plan = PlanStep(command.id, len(run.graph.steps) + 1, 0, tool, literals)
        if command.id in cancelled:
            graph.add_cancelled(tx, plan, _CANCELLED)
        else:
            graph.add(tx, plan)
    if is_app_agent:
        agent.step_counts.append(len(run.graph.steps) - before)


def _allowed_tools(tx: Transition, agent: AgentState) -> set[str] | None:
    """The agent's version may list its tools, and so may the request. None if neither does."""
    options = tx.run.request.options
    lists = (agent_turns.version_of(tx, agent).tools, options.tools if options else None)
    given = [set(names) for names in lists if names is not None]
    return set.intersection(*given) if given else None


def _call(
    tx: Transition, agent: AgentState, command: AgentRequest, allowed: set[str] | None
) -> tuple[str, dict[str, Any]]:
    run, catalog = tx.run, tx.catalog
    tool, args = as_step(command)
    match command:
        case CallTool() if agent_turns.version_of(tx, agent).framework and tool in own_tools(
            agent.name
        ):
            _check(tool, "tool", catalog.tools_of(run.tenant), None)
        case CallTool() if tool not in catalog.asking_tool:
            _check(tool, "tool", catalog.tools_of(run.tenant), allowed)
        case CallAgent():
            _check(command.name, "agent", catalog.agents_of(run.tenant), allowed)
        case Sleep() if cause := sleeps_too_long(tx, command):
            raise _Refused(cause)
        case Ask() if not command.question.strip():
            raise _Refused("asked an empty question")
        case Ask(op="ask"):
            args.pop("tools", None)
        case Ask(tools=None):
            args["tools"] = _tools_for_question(tx, agent, allowed)
        case Ask():
            for name in args["tools"]:
                if name not in catalog.asking_tool:
                    _check(name, "tool", catalog.tools_of(run.tenant), allowed)
    return tool, args


def sleeps_too_long(tx: Transition, sleep: Sleep) -> str | None:
    if tx.run.now + sleep.ms - tx.run.created_at <= (limit := tx.limits.max_sleep_ms):
        return None
    return f"would sleep until over {limit:,} ms into its run (max_sleep_ms)"


def _check(name: str, kind: str, known: dict[str, Any], allowed: set[str] | None) -> None:
    if name not in known:
        hint = suggest(name[:200], known)
        raise _Refused(f"called {name[:200]}, and there is no {kind} of that name{hint}")
    if allowed is not None and name not in allowed:
        raise _Refused(f"may not call {name}: it is not among its tools")


def _tools_for_question(tx: Transition, agent: AgentState, allowed: set[str] | None) -> list[str]:
    """The tools that the agent may call, without the agent itself, which would only loop."""
    tools = tx.catalog.tools_of(tx.run.tenant)
    if allowed is None:
        allowed = set(tx.catalog.offered())
    left_out = ({agent.name} & tx.catalog.machine_tools) | tx.catalog.asking_tool.keys()
    return sorted((allowed & tools.keys()) - left_out)


def cancel(tx: Transition, step: Step, reason: str) -> None:
    step.cancelled_by_agent = True
    if step.plan.number in tx.run.graph.awaiting_approval:
        graph.refuse(tx, step, reason, Status.CANCELLED)
    elif step.status in (Status.RUNNING, Status.WAITING):
        call = tx.run.calls.by_id[step.calls[0]]
        if call.status is Status.RUNNING:
            kind_of(tx.catalog, call.tool).stop(tx, call, reason)


def mark_ended(agent: AgentState, output: Any = None) -> None:
    agent.has_ended, agent.output = True, output


def may_take_turn(run: Run, agent: AgentState, ended_steps: Iterable[int]) -> bool:
    """The steps' results are kept for its next turn."""
    agent.undelivered += ended_steps
    return not (agent.is_taking_turn or agent.has_ended or run.verdict.status)


def take_results(run: Run, agent: AgentState) -> list[int]:
    results = [id for id in agent.undelivered if not run.graph.steps[id].cancelled_by_agent]
    agent.undelivered = []
    return results


def advance(tx: Transition, agent: AgentState) -> None:
    run = tx.run
    if not may_take_turn(run, agent, tx.ended_steps):
        return
    if agent.mailbox.unread:
        tx.ended_steps = []
        receive.hand_over(tx)
        graph.advance(tx)
        if tx.ended_steps and agent_turns.version_of(tx, agent).app is None:
            # A module may look at a turn's results in any order, and so drop a later one unseen.
            agent_turns.send_next(tx, agent, tx.ended_steps)
            return
        agent.undelivered[:0] = tx.ended_steps
    if results := take_results(run, agent):
        agent_turns.send_next(tx, agent, results)


def on_send(tx: Transition, send: Send) -> None:
    """A message that nothing waits for gives a waiting app agent a turn with no results, since
    new code may be waiting for that name."""
    receive.on_send(tx, send)
    if (agent := tx.run.agent) is None or agent.is_taking_turn or tx.run.verdict.status:
        return
    mailbox, is_app_agent = agent.mailbox, agent_turns.version_of(tx, agent).app is not None
    if is_app_agent and mailbox.receivers and send.name not in mailbox.receivers:
        agent_turns.send_next(tx, agent, [])


def conclude(tx: Transition) -> None:
    """Every step has ended."""
    run, agent = tx.run, tx.run.agent
    assert agent is not None
    if agent.is_taking_turn:
        return
    if not agent.has_ended:
        _fail(tx, agent, Fault.OUTPUT, "has not finished, and waits for nothing that can come")
    elif (schema := run.request.output_schema) and (
        problems := answers.problems(agent.output, schema)
    ):
        verdict.fail(run, ErrorCode.BAD_ANSWER, problems[0])
    else:
        usage.spend(tx, len(to_json(agent.output)))
        verdict.answer(run, agent.output)
        agent.output = None
        if agent_turns.version_of(tx, agent).framework and run.verdict.status is Status.SUCCESS:
            events.complete_text(run)
