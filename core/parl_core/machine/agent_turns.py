"""The turn that is out with an agent's executor. It is built from the run's state, so it can be
sent again, with the earlier turns if the executor must replay them.

An app agent's turn is *blocked* while no code that fits the run's log is there to take it. The run
then waits with its clock stopped, and sends the turn again now and then.
"""

from hashlib import blake2b
from typing import Any

from parl_core.machine import deadlines, events, verdict
from parl_core.machine.commands import AGENT_HOSTS, CheckServed
from parl_core.machine.state import AgentState, Program, Run
from parl_core.machine.transition import Transition
from parl_schemas.agents import (
    PROGRAM_MODULE,
    AgentTurn,
    AgentVersion,
    AppTurn,
    Bounds,
    LoggedCall,
    ReleaseInstance,
)
from parl_schemas.base import unchecked
from parl_schemas.outcomes import ErrorCode, Status

RETRY_TIMER = "turn"

_SOONEST_RETRY_MS, _LATEST_RETRY_MS = 500, 30_000
_PROGRAM = AgentVersion(module=PROGRAM_MODULE)
_app_turn = unchecked(AppTurn)


def version_of(tx: Transition, agent: AgentState) -> AgentVersion:
    if agent.program is not None:
        return _PROGRAM
    return tx.catalog.agents[agent.name].versions[agent.version]


def taking_turn(tx: Transition) -> AgentState | None:
    """The run's agent, if the run awaits its reply."""
    agent = tx.run.agent
    is_awaited = agent is not None and agent.is_taking_turn and tx.run.verdict.status is None
    return agent if is_awaited else None


def send_next(tx: Transition, agent: AgentState, results: list[int]) -> None:
    agent.turns.times.append(tx.run.now)
    agent.turns.results.append(results)
    deadlines.schedule_served_check(tx)
    tx.commands.append(message(tx, agent))


def send_again(tx: Transition, replay_from: int | None = None) -> None:
    if (agent := taking_turn(tx)) is not None:
        tx.commands.append(message(tx, agent, replay_from))


def message(
    tx: Transition, agent: AgentState, replay_from: int | None = None
) -> AgentTurn | AppTurn:
    """The latest turn, and with `replay_from` the earlier turns from that one on."""
    run, version, number = tx.run, version_of(tx, agent), len(agent.turns.times) - 1
    fields: dict[str, Any] = {
        "request_id": run.request_id,
        "tenant": run.tenant,
        "created_at": run.created_at,
        "turn": number,
        "event": _event(run, agent, version, number),
        "traceparent": run.request.traceparent,
    }
    if replay_from is not None:
        fields["earlier"] = [
            (_event(run, agent, version, n), agent.reply_digests[n])
            for n in range(replay_from, number)
        ]
    if version.app is None:
        fields["program"] = agent.program and agent.program.number
        return AgentTurn(**fields, module=version.module, bounds=_bounds(tx, version))
    if replay_from is not None:
        fields["calls"] = _logged_calls(tx, agent)
    if version.framework is not None and run.request.parent is None:
        fields["thread"] = run.request.thread
    after = agent.reply_digests[number - 1] if number else None
    return _app_turn(fields | {"app": version.app, "agent": agent.name, "after": after})


def _bounds(tx: Transition, version: AgentVersion) -> Bounds:
    limits, policy = tx.limits, tx.catalog.policy(tx.run.tenant)
    time_ms = version.max_exec_time_ms or limits.max_exec_time_ms
    memory_mb = version.wasm_memory_limit_mb or limits.wasm_memory_limit_mb
    return Bounds(
        max_exec_time_ms=min(time_ms, policy.max_exec_time_ms or time_ms),
        wasm_memory_limit_mb=min(memory_mb, policy.wasm_memory_limit_mb or memory_mb),
        max_agent_commands=limits.max_agent_commands,
        max_agent_output_bytes=limits.max_agent_output_bytes,
    )


def _event(run: Run, agent: AgentState, version: AgentVersion, number: int) -> dict[str, Any]:
    event: dict[str, Any] = {"turn": number, "now_ns": agent.turns.times[number] * 1_000_000}
    if version.app is None or not number:
        name = f"{run.key}/{run.created_at}/{number}"
        event["seed"] = blake2b(name.encode(), digest_size=16).hexdigest()
    if (program := agent.program) is not None:
        results = [_program_result(run, program, id) for id in agent.turns.results[number]]
        return event | program.inputs[number] | {"results": results}
    if number:
        return event | {"results": [_result(run, id) for id in agent.turns.results[number]]}
    event |= {"request_id": run.request_id, "tenant": run.tenant, "intent": agent.intent}
    return event if version.app is None else event | {"context": run.request.context}


def _result(run: Run, id: int) -> dict[str, Any]:
    step = run.graph.steps[id]
    if step.status is Status.SUCCESS or (step.status is Status.UNDONE and not step.error):
        result = {"id": id, "output": run.output(step)}
    else:
        result = {"id": id, "error": step.error or step.status.value}
    if step.calls and (details := run.calls.by_id[step.calls[0]].details):
        result["details"] = details
    return result


def _program_result(run: Run, program: Program, id: int) -> dict[str, Any]:
    """The time is the call's own, which is the same for a repair that claims the call."""
    step = run.graph.steps[id]
    ended_at = next((call.ended_at for call in run.calls_of(step)), None) or step.ended_at or 0
    return _result(run, id) | {"id": id - program.base_id, "ended_ns": ended_at * 1_000_000}


def _logged_calls(tx: Transition, agent: AgentState) -> list[LoggedCall]:
    turns = (turn for turn, count in enumerate(agent.step_counts) for _ in range(count))
    logged = []
    for step, turn in zip(tx.run.graph.steps.values(), turns, strict=False):
        plan = step.plan
        args = {name: literal[1] for name, literal in plan.args.items()}
        call = LoggedCall(id=plan.id, step=plan.number, turn=turn, tool=plan.tool, args=args)
        never_ran = step.cancelled_by_agent and step.status is Status.CANCELLED
        call.write = (tx.catalog.tools[plan.tool].must_not_repeat and not never_ran) or None
        call.cancelled = step.cancelled_by_agent or None
        logged.append(call)
    return logged


def block(tx: Transition, agent: AgentState, cause: str) -> None:
    run, was_blocked = tx.run, agent.turns.blocked is not None
    if cause != agent.turns.blocked:
        agent.turns.blocked = cause
        events.add(run, "blocked", cause)
    if not was_blocked:
        deadlines.pause(run)
        _set_retry_timer(run, agent)


def unblock(run: Run, agent: AgentState) -> None:
    agent.turns.blocked = None
    deadlines.drop_timers(run, RETRY_TIMER)
    deadlines.unpause(run)


def _set_retry_timer(run: Run, agent: AgentState) -> None:
    delay_ms = min(max((run.now - agent.turns.times[-1]) // 4, _SOONEST_RETRY_MS), _LATEST_RETRY_MS)
    deadlines.set_timer(run, delay_ms, RETRY_TIMER, "")


def on_retry_timer(tx: Transition) -> None:
    if (agent := taking_turn(tx)) is not None:
        _set_retry_timer(tx.run, agent)
        send_again(tx)


def restore(tx: Transition) -> None:
    """The turn died with its process, and the new one may have other code."""
    if (agent := taking_turn(tx)) is not None and agent.turns.blocked is not None:
        unblock(tx.run, agent)
    send_again(tx)


def check_served(tx: Transition) -> None:
    if (agent := taking_turn(tx)) is not None and agent.turns.blocked is None:
        run, patience = tx.run, tx.limits.unserved_timeout_ms // 2
        app = version_of(tx, agent).app
        where = ("", AGENT_HOSTS) if app is None else (app, agent.name)
        deadlines.schedule_served_check(tx)
        tx.commands.append(CheckServed(run.tenant, run.request_id, *where, patience))


def on_unserved(tx: Transition) -> None:
    """An app agent that has begun waits, so that an outage or a bad deploy undoes nothing."""
    if (agent := taking_turn(tx)) is None:
        return
    if (app := version_of(tx, agent).app) is None:
        what = "agents" if agent.program is None else "plans in Python"
        cause = f"no executor runs {what}; start one with `parl serve executor-wasm`"
    else:
        cause = f"no executor of the app {app} has the agent {agent.name}; start one that has"
    if app is not None and agent.reply_digests:
        block(tx, agent, cause)
    else:
        verdict.fail(tx.run, ErrorCode.UNSERVED, cause)


def stop(tx: Transition, agent: AgentState) -> None:
    """The run is closing, or has no more use for this plan in Python."""
    run = tx.run
    if agent.turns.blocked is not None:
        unblock(run, agent)
    if agent.turns.times and not agent.has_ended:
        release = ReleaseInstance(
            request_id=run.request_id, tenant=run.tenant, created_at=run.created_at
        )
        release.agent = agent.name if version_of(tx, agent).app else None
        release.program = agent.program.number if agent.program else None
        tx.commands.append(release)
