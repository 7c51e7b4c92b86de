"""An agent as a run's planner: its commands become steps, and their results its next turn.

One turn is out at a time, and whatever ends meanwhile goes into the next. A step's id is that of
the command that asked for it.
"""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import agent_turns, answers, calls, graph, inner, masking
from parl_core.machine.commands import AGENT_HOSTS, CheckServed
from parl_core.machine.state import AgentState, Phase, Step
from parl_core.machine.transition import Transition
from parl_core.plan import PlanStep
from parl_schemas.abi import Ask, CallAgent, CallTool, CancelCall, Fault, Finish, Log, Sleep
from parl_schemas.agents import AgentReply, ReleaseInstance
from parl_schemas.catalog import AGENT, ASK, PLAN, SLEEP, find_agent
from parl_schemas.errors import UnknownAgent, suggest
from parl_schemas.outcomes import Status
from parl_schemas.records import Submit
from parl_schemas.values import printable

_MAX_LOG_CHARS = 64_000
_LAST_WORDS_CHARS = 16_000


class _Refused(Exception):
    """A command that fails the run. The message completes the sentence "The agent NAME ..."."""


def begin(tx: Transition, submit: Submit) -> None:
    run, name = tx.run, submit.agent
    assert name is not None
    run.phase = Phase.RUNNING
    try:
        entry = find_agent(tx.catalog.agents_of(run.tenant), name, submit.version)
    except UnknownAgent as error:
        tx.fail(str(error))
        return
    agent = run.agent = AgentState(name, submit.version or entry.pick(run.key), submit.intent or {})
    schema, misfit = agent_turns.version_of(tx, agent).parameters, f"the intent does not fit {name}"
    if schema is not None and (problems := answers.problems(agent.intent, schema, misfit)):
        tx.fail(problems[0])
    else:
        agent_turns.send_next(tx, agent, [])


def on_moves(tx: Transition, moves: AgentReply) -> None:
    agent = _thinking(tx)
    if agent is None or moves.turn != len(agent.digests):
        return  # A duplicate, or late.
    if moves.replay_from is not None:
        agent_turns.send(tx, agent, max(moves.replay_from, 0))
        return
    agent.digests.append(moves.digest)
    agent.memory_bytes = moves.memory_bytes
    agent.took_us += moves.took_us
    quota_ms = tx.catalog.policy(tx.run.tenant).max_agent_time_ms
    tx.note("turn", [moves.turn, moves.memory_bytes, moves.took_us, moves.restored])
    _log(tx, agent, moves)
    if moves.fault is not None:
        agent.over, agent.fault = True, moves.fault
        tx.fail(f"the agent {agent.name} failed: {printable(moves.error or moves.fault)}")
    elif finish := next((move for move in moves.commands if type(move) is Finish), None):
        agent.over, agent.output = True, finish.output
        for step in tx.run.steps.values() if tx.run.open_steps else ():
            _cancel(tx, step, "the agent finished without it")
    elif quota_ms is not None and agent.took_us > quota_ms * 1000:
        agent.fault = Fault.TIME
        tx.fail(f"the agent {agent.name} has run for over {quota_ms:,} ms (max_agent_time_ms)")
    else:
        try:
            _follow(tx, agent, moves)
        except _Refused as refusal:
            agent.fault = Fault.REFUSED
            tx.fail(f"the agent {agent.name} {refusal}")


def _log(tx: Transition, agent: AgentState, moves: AgentReply) -> None:
    if not (text := "".join([move.text for move in moves.commands if type(move) is Log])):
        return
    room = max(_MAX_LOG_CHARS - agent.logged, 0)
    if len(text) > room:
        tx.remark(f"the agent's log was cut at {_MAX_LOG_CHARS:,} characters")
        last_words = text[room:][-_LAST_WORDS_CHARS:] if moves.fault else ""  # A traceback, say.
        text = text[:room] + last_words
    if text:
        agent.logged += len(text)
        if agent.held_log or masking.may_learn_more(tx):
            agent.held_log.append(text)
        else:
            tx.note("log", text)


def _follow(tx: Transition, agent: AgentState, moves: AgentReply) -> None:
    """What is asked for and cancelled in one turn never starts."""
    run, limit = tx.run, tx.limits.max_steps
    cancelled = dict.fromkeys(move.id for move in moves.commands if type(move) is CancelCall)
    for id in cancelled:
        if id in run.steps:
            _cancel(tx, run.steps[id], "the agent cancelled it")
    allowed = _allowed(tx, agent)
    for move in moves.commands:
        if not isinstance(move, CallTool | Ask | CallAgent | Sleep):
            continue
        if move.id in run.steps:
            raise _Refused(f"used the id {move.id} twice")
        if move.id in cancelled:
            continue
        if run.size >= limit:
            raise _Refused(f"went past the limit of {limit:,} steps (max_steps)")
        tool, args = _call(tx, agent, move, allowed)
        literals = {name: ["lit", value] for name, value in args.items()}
        graph.add(tx, PlanStep(move.id, len(run.steps) + 1, 0, tool, literals))


def _allowed(tx: Transition, agent: AgentState) -> set[str] | None:
    """Both its version and the request may list the tools."""
    brief = tx.run.brief
    lists = (agent_turns.version_of(tx, agent).tools, brief.tools if brief else None)
    given = [set(names) for names in lists if names is not None]
    return set.intersection(*given) if given else None


def _call(
    tx: Transition,
    agent: AgentState,
    move: CallTool | Ask | CallAgent | Sleep,
    allowed: set[str] | None,
) -> tuple[str, dict[str, Any]]:
    run, catalog = tx.run, tx.catalog
    if isinstance(move, CallTool):
        _check(move.tool, "tool", catalog.tools_of(run.tenant), allowed)
        return move.tool, move.args
    if isinstance(move, CallAgent):
        _check(move.name, "agent", catalog.agents_of(run.tenant), allowed)
        return AGENT, {"name": move.name, "intent": move.intent}
    if isinstance(move, Sleep):
        if run.now + move.ms - run.created_at > (limit := tx.limits.max_sleep_ms):
            raise _Refused(f"would sleep until over {limit:,} ms into its run (max_sleep_ms)")
        return SLEEP, {"ms": move.ms}
    if not move.question.strip():
        raise _Refused("asked an empty question")
    args = move.model_dump(exclude={"op", "id", "tools"}, exclude_none=True)
    if move.op == "ask":
        return ASK, args
    for name in move.tools or ():
        _check(name, "tool", catalog.tools_of(run.tenant), allowed)
    return PLAN, args | {"tools": _offer(tx, agent, allowed) if move.tools is None else move.tools}


def _check(name: str, kind: str, known: dict[str, Any], allowed: set[str] | None) -> None:
    if name not in known:
        hint = suggest(name[:200], known)
        raise _Refused(f"called {name[:200]}, and there is no {kind} of that name{hint}")
    if allowed is not None and name not in allowed:
        raise _Refused(f"may not call {name}: it is not among its tools")


def _offer(tx: Transition, agent: AgentState, allowed: set[str] | None) -> list[str]:
    """For a sub-question: what the agent may call, but not itself, which would only loop."""
    tools = tx.catalog.tools_of(tx.run.tenant)
    if allowed is None:
        allowed = set(tx.catalog.offered())
    return sorted((allowed & tools.keys()) - ({agent.name} & tx.catalog.machine_tools))


def _cancel(tx: Transition, step: Step, reason: str) -> None:
    step.unwanted = True
    if step.status is Status.WAITING:
        graph.refuse(tx, step, reason, Status.CANCELLED)
    elif step.status is Status.RUNNING:
        call = tx.run.calls[step.calls[0]]
        if call.status is Status.RUNNING:
            inner.stop(tx, call, reason)


def advance(tx: Transition, agent: AgentState) -> None:
    run = tx.run
    if agent.news and not (agent.thinking or agent.over or run.verdict):
        results, agent.news = [id for id in agent.news if not run.steps[id].unwanted], []
        if results:
            agent_turns.send_next(tx, agent, results)


def conclude(tx: Transition) -> None:
    """No step is open."""
    run, agent = tx.run, tx.run.agent
    assert agent is not None
    if agent.thinking:
        return
    if not agent.over:
        agent.fault = Fault.OUTPUT
        tx.fail(f"the agent {agent.name} has not finished, and waits for nothing that can come")
    elif (schema := run.output_schema) and (problems := answers.problems(agent.output, schema)):
        tx.fail(problems[0])
    else:
        tx.spend(len(to_json(agent.output)))
        run.answer, agent.output = agent.output, None
        tx.decide(Status.SUCCESS)


def dismiss(tx: Transition) -> None:
    run, agent = tx.run, tx.run.agent
    if agent is not None and agent.times and not agent.over:
        tx.commands.append(
            ReleaseInstance(request_id=run.request_id, tenant=run.tenant, created_at=run.created_at)
        )


def ask_again(tx: Transition) -> None:
    """The turn died with its process."""
    if (agent := _thinking(tx)) is not None:
        agent_turns.send(tx, agent)


def on_check_due(tx: Transition) -> None:
    if _thinking(tx) is not None:
        run, patience = tx.run, tx.limits.unserved_timeout_ms // 2
        calls.set_check(tx)
        tx.commands.append(CheckServed(run.tenant, run.request_id, "", AGENT_HOSTS, patience))


def on_unserved(tx: Transition) -> None:
    if _thinking(tx) is not None:
        tx.fail("no executor runs agents; start one with `parl serve executor-wasm`")


def _thinking(tx: Transition) -> AgentState | None:
    agent = tx.run.agent
    return agent if agent is not None and agent.thinking and tx.run.verdict is None else None
