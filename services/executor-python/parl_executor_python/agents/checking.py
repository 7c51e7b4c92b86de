"""Tries an agent's code against a recorded run, and calls no tool."""

from dataclasses import dataclass, field

from parl_executor_python.agents.agent import PythonAgent
from parl_executor_python.agents.instance import Instance
from parl_executor_python.agents.values import Unusable
from parl_schemas.abi import AgentRequest, CancelCall, Sleep, as_step
from parl_schemas.agents import AgentReply, AppTurn
from parl_schemas.catalog import Catalog

_MAX_MADE_UP_TURNS = 1000


@dataclass(slots=True)
class CodeCheck:
    """Whether an agent's code can go on with a run."""

    fits: bool | None
    """None if that depends on a result that the run does not have."""
    cause: str | None = None
    """Why it does not fit, or why that can't be told."""
    new_calls: list[str] = field(default_factory=list)
    """What the code would ask for that the log lacks."""


def check(agent: PythonAgent, turn: AppTurn, catalog: Catalog, has_failed: bool) -> CodeCheck:
    """`turn` is the run's latest, with all before it. It runs the agent's code, so call it where
    no event loop is running. With `has_failed`, the run's own code failed in that turn."""
    instance = agent.new_instance()
    try:
        return _check(instance, turn, catalog, has_failed)
    finally:
        instance.close()


def _check(instance: Instance, turn: AppTurn, catalog: Catalog, has_failed: bool) -> CodeCheck:
    """A new read gets a stand-in for its result, so code that ignores it is checked to the end."""
    log, new_calls, stand_ins = instance.log, list[str](), list[Unusable]()
    for _ in range(_MAX_MADE_UP_TURNS):
        reply = instance.take(turn, catalog)
        requests = _requests(reply)
        new_calls += (log.text(*as_step(request)) for request in requests)
        for why in (each.why for each in stand_ins if each.was_used):
            return CodeCheck(None, why, new_calls)
        if reply.mismatch or (reply.fault and not has_failed):
            return CodeCheck(False, reply.mismatch or f"it fails with {reply.error}", new_calls)
        if not log.unmatched_writes:
            return CodeCheck(True, None, new_calls)
        if not requests:
            break
        results = []
        for request in [each for each in requests if type(each) is not Sleep] or requests:
            why = f"it uses the result of {log.text(*as_step(request))}, which the run lacks"
            stand_ins.append(Unusable(why))
            results.append({"id": request.id, "output": stand_ins[-1]})
        event = turn.event | {"turn": turn.turn + 1, "results": results}
        turn = turn.model_copy(update={"turn": turn.turn + 1, "event": event})
    write = log.describe(next(iter(log.unmatched_writes.values())))
    return CodeCheck(None, f"it waits, and has not yet asked for {write}", new_calls)


def _requests(reply: AgentReply) -> list[AgentRequest]:
    cancelled = {command.id for command in reply.commands if type(command) is CancelCall}
    return [c for c in reply.commands if isinstance(c, AgentRequest) and c.id not in cancelled]
