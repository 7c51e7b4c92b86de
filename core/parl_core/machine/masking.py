"""Finding the values of a run's secret arguments, which `events` then masks.

An event that has been read can't be taken back. So a run learns each secret as early as its plan
shows it, and while more may yet come, it keeps text that could hold one out of its events.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from parl_core.machine.call_state import CallState
from parl_core.machine.state import Phase, Program, Run, Step
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, follow
from parl_core.plan.items import Expr
from parl_schemas.masking import secrets_in
from parl_schemas.outcomes import Status


def secrets_of(tx: Transition, call: CallState) -> list[str]:
    """A fallback, an undo and a look-up get another call's arguments, so its secrets count too."""
    found: list[str] = []
    original = call.undoes or call.verifies
    for one in (call, tx.run.calls.by_id[original]) if original else (call,):
        for tool in {one.tool, one.current_tool} & tx.catalog.tools_with_secrets:
            for args in (one.args, one.original_args or {}):
                found += secrets_in(args, tx.catalog.tools[tool].secret)
    return sorted(set(found))


def learn_from_call(tx: Transition, call: CallState) -> None:
    if call.tool in tx.catalog.tools_with_secrets:
        add_secrets(tx.run, secrets_of(tx, call))


def add_secrets(run: Run, secrets: Iterable[str]) -> None:
    for secret in secrets:
        if secret not in run.secrets.values:
            run.secrets.scrubber.add(secret)
            run.secrets.values[secret] = None


def learn_from_step(tx: Transition, step: Step, source: Step | None = None) -> None:
    """Learns the secrets that a step will be given: all that exist so far or, with `source`,
    those that come from that step, which has just ended."""
    run, plan = tx.run, step.plan
    run.secrets.calls_agents |= tx.catalog.may_run_agent(plan.tool)
    if plan.tool in tx.catalog.tools_with_secrets:
        for name in plan.args.keys() & tx.catalog.tools[plan.tool].secret:
            known = _known_parts(run, plan.args[name], plan.loop, source)
            add_secrets(run, sorted(secrets_in({name: known}, [name])))


def _known_parts(run: Run, expr: Expr, loop: Expr | None, source: Step | None) -> list[Any]:
    found: list[Any] = []
    match expr:
        case ["lit", value] if source is None:
            found = [value]
        case ["ref", id, path] if source is None or source.plan.id == id:
            step = run.graph.steps[id]
            with suppress(BadExpression):
                found = (
                    [follow(run.output(step), path, "")] if step.status is Status.SUCCESS else []
                )
        case ["item", path] if loop is not None:
            lists = _known_parts(run, loop, None, source)
            for item in (
                lists if loop[0] == "list" else (i for x in lists if type(x) is list for i in x)
            ):
                with suppress(BadExpression):
                    found.append(follow(item, path, ""))
        case ["dict", parts]:
            found = [x for part in parts.values() for x in _known_parts(run, part, loop, source)]
        case ["list" | "optional" | "text" as kind, *parts]:
            parts = [part for part in parts if kind != "text" or part[0] != "lit"]
            found = [x for part in parts for x in _known_parts(run, part, loop, source)]
    return found


def may_learn_more(tx: Transition) -> bool:
    """Whether a value that the run already holds may yet turn out to be a secret."""
    run, catalog = tx.run, tx.catalog
    if run.phase is Phase.DONE or not catalog.tools_with_secrets:
        return False
    if run.secrets.calls_agents:
        return True
    if run.agent is None and run.phase is not Phase.PLANNING:
        return False
    lists: list[Iterable[str] | None] = [run.request.options.tools if run.request.options else None]
    if run.agent is not None and run.program is None:
        lists.append(catalog.agents[run.agent.name].versions[run.agent.version].tools)
    return bool(
        (catalog.tools_with_secrets | catalog.machine_tools).intersection(
            *(x for x in lists if x is not None)
        )
    )


def may_be_unknown(tx: Transition, program: Program) -> bool:
    """Whether a program that has not finished may hold a secret that it has not used yet."""
    return not tx.catalog.tools_with_secrets.isdisjoint(program.reads)
