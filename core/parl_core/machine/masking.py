"""Keeping a run's secret arguments out of its events. Only for a catalog that has any.

An event that has been read can't be taken back. So a run learns each secret as early as its plan
shows it, and while more may yet come, it keeps text that could hold one out of its events.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from parl_core.machine.state import CallState, Phase, Run, Step
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, follow
from parl_core.plan.items import Expr
from parl_schemas.catalog import ASK, SLEEP
from parl_schemas.masking import Scrubber, secrets_in
from parl_schemas.outcomes import Status, as_text

_WITHHELD = "(not shown, since it may hold a secret argument)"


def secrets_of(tx: Transition, call: CallState) -> list[str]:
    """A fallback gets the arguments of the call that it takes, and so does an undo."""
    found: list[str] = []
    for one in (call, tx.run.calls[call.undoes]) if call.undoes else (call,):
        for tool in {one.tool, one.server} & tx.catalog.tools_with_secrets:
            found += secrets_in(one.args, tx.catalog.tools[tool].secret)
    return sorted(set(found))


def learn(tx: Transition, call: CallState) -> None:
    if call.tool in tx.catalog.tools_with_secrets:
        keep(tx.run, secrets_of(tx, call))


def keep(run: Run, secrets: Iterable[str]) -> None:
    for secret in secrets:
        if secret not in run.secrets:
            scrubber_of(run).add(secret)
            run.secrets[secret] = None


def foresee(tx: Transition, step: Step, source: Step | None = None) -> None:
    """What a step that has not started will take as secrets: all that exists so far, or what
    comes from the source that has just ended."""
    run, plan = tx.run, step.plan
    run.calls_agents |= plan.tool in tx.catalog.machine_tools and plan.tool not in (ASK, SLEEP)
    if plan.tool in tx.catalog.tools_with_secrets:
        for name in plan.args.keys() & tx.catalog.tools[plan.tool].secret:
            known = _known_parts(run, plan.args[name], plan.loop, source)
            keep(run, sorted(secrets_in({name: known}, [name])))


def _known_parts(run: Run, expr: Expr, loop: Expr | None, source: Step | None) -> list[Any]:
    found: list[Any] = []
    match expr:
        case ["lit", value] if source is None:
            found = [value]
        case ["ref", id, path] if source is None or source.plan.id == id:
            step = run.steps[id]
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
    if run.calls_agents:
        return True
    if run.agent is None and run.phase is not Phase.PLANNING:
        return False
    lists: list[Iterable[str] | None] = [run.brief.tools if run.brief else None]
    if run.agent is not None:
        lists.append(catalog.agents[run.agent.name].versions[run.agent.version].tools)
    return bool(
        (catalog.tools_with_secrets | catalog.machine_tools).intersection(
            *(x for x in lists if x is not None)
        )
    )


def release_log(tx: Transition) -> None:
    """The run is ending, so all of its secrets are known."""
    if (agent := tx.run.agent) is not None:
        for text in agent.held_log:
            tx.note("log", text)
        agent.held_log = []


def note_answer(tx: Transition) -> None:
    """As one `text` event."""
    tx.note("text", as_text(tx.run.answer) if tx.run.secrets else None)


def scrubber_of(run: Run) -> Scrubber:
    known: Scrubber = run.scrubber or Scrubber(run.secrets)
    run.scrubber = known
    return known


def scrub(run: Run, start: int, withhold: bool = False) -> None:
    """The journal's entries from this one on. With `withhold`, causes are left out whole."""
    scrubber = scrubber_of(run)
    for index in range(start, len(run.journal)):
        ms, what, step, tool, attempt, detail = run.journal[index]
        if what == Status.WAITING:
            detail = detail | {"args": scrubber.value(detail["args"])}
        elif what == "restart":
            detail = [_WITHHELD if withhold else scrubber.text(detail[0]), detail[1]]
        elif what != "end" and isinstance(detail, str):
            is_cause = step is not None or what == "replan"
            detail = _WITHHELD if withhold and is_cause else scrubber.text(detail)
        run.journal[index] = (ms, what, step, tool, attempt, detail)
