"""The turns that an agent is sent. Each is built from the run's state, so can be made again."""

from hashlib import blake2b
from typing import Any

from parl_core.machine.state import AgentState, Run
from parl_core.machine.transition import Transition
from parl_schemas.agents import AgentTurn, AgentVersion, Bounds
from parl_schemas.outcomes import Status


def version_of(tx: Transition, agent: AgentState) -> AgentVersion:
    return tx.catalog.agents[agent.name].versions[agent.version]


def send(tx: Transition, agent: AgentState, replay_from: int | None = None) -> None:
    """Sends the latest turn, and with `replay_from` the earlier turns from that one on."""
    run, limits, version = tx.run, tx.limits, version_of(tx, agent)
    number, earlier = len(agent.turn_times) - 1, None
    if replay_from is not None:
        earlier = [
            (_event(run, agent, n), agent.reply_digests[n]) for n in range(replay_from, number)
        ]
    policy = tx.catalog.policy(run.tenant)
    time_ms = version.max_exec_time_ms or limits.max_exec_time_ms
    memory_mb = version.wasm_memory_limit_mb or limits.wasm_memory_limit_mb
    bounds = Bounds(
        max_exec_time_ms=min(time_ms, policy.max_exec_time_ms or time_ms),
        wasm_memory_limit_mb=min(memory_mb, policy.wasm_memory_limit_mb or memory_mb),
        max_agent_commands=limits.max_agent_commands,
        max_agent_output_bytes=limits.max_agent_output_bytes,
    )
    tx.commands.append(
        AgentTurn(
            request_id=run.request_id,
            tenant=run.tenant,
            created_at=run.created_at,
            module=version.module,
            bounds=bounds,
            turn=number,
            event=_event(run, agent, number),
            traceparent=run.request.traceparent,
            earlier=earlier,
        )
    )


def _event(run: Run, agent: AgentState, number: int) -> dict[str, Any]:
    seed = blake2b(f"{run.key}/{run.created_at}/{number}".encode(), digest_size=16).hexdigest()
    event = {"turn": number, "now_ns": agent.turn_times[number] * 1_000_000, "seed": seed}
    if not number:
        return event | {"request_id": run.request_id, "tenant": run.tenant, "intent": agent.intent}
    return event | {"results": [_result(run, id) for id in agent.delivered[number]]}


def _result(run: Run, id: int) -> dict[str, Any]:
    step = run.graph.steps[id]
    if step.status is Status.SUCCESS:
        return {"id": id, "output": run.output(step)}
    return {"id": id, "error": step.error or step.status.value}
