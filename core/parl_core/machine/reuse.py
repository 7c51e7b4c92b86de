"""Calls that a later plan finds already made, matched by tool and arguments, one to one.

A *spare* call belonged to a plan that was replaced, and moves to the step that claims it. An
*earlier* call belongs to a step from before a replan, so the step that repeats it gets a copy.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from parl_core.machine.state import CallState, Pool
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status
from parl_schemas.shapes import Shape, as_received
from parl_schemas.values import canonical_digest


def spare(tx: Transition, call: CallState) -> None:
    call.step = None
    _put(tx, tx.run.spare, call)


def unspare(tx: Transition, call: CallState) -> None:
    """It turned out not to have been made."""
    run = tx.run
    run.spare = _pool(tx, (id for id in _ids(run.spare) if id != call.id))


def match_anew(tx: Transition) -> None:
    """The tools' schemas have changed, or the rules have."""
    run = tx.run
    run.spare, run.earlier = _pool(tx, _ids(run.spare)), _pool(tx, _ids(run.earlier))


def offer_earlier(tx: Transition) -> None:
    run = tx.run
    run.earlier = {}
    for step in run.steps.values():
        for id in step.calls:
            call = run.calls[id]
            if call.copy_of is None and (call.status is Status.SUCCESS or call.applied):
                _put(tx, run.earlier, call)


def find(tx: Transition, id: str, tool: str, args: dict[str, Any]) -> CallState | None:
    """`id` names the copy, if one is made."""
    run = tx.run
    if (found := _take(tx, run.spare, tool, args)) is not None:
        return run.calls[found]
    profile = tx.catalog.tools[tool].profile
    while (found := _take(tx, run.earlier, tool, args)) is not None:
        old = run.calls[found]
        # A read is made again once another call has changed the world. A write never is.
        if profile.acts_as_write or old.changes + profile.has_effects == run.changes:
            copy = run.calls[id] = CallState(id, tool, args, old.number, copy_of=old.id)
            copy.status, copy.output, copy.error = old.status, old.output, old.error
            copy.fallbacks, copy.cached = old.fallbacks, old.cached
            old.copies += (id,)
            return copy
    return None


def _name(tx: Transition, tool: str, args: dict[str, Any]) -> str:
    if tx.run.rules > 1:
        args = as_received(args, Shape.of(tx.catalog.tools[tool].parameters))
    return canonical_digest(args)


def _ids(pool: Pool) -> Iterator[str]:
    return (id for by_arguments in pool.values() for ids in by_arguments.values() for id in ids)


def _pool(tx: Transition, ids: Iterable[str]) -> Pool:
    pool: Pool = {}
    for id in ids:
        _put(tx, pool, tx.run.calls[id])
    return pool


def _put(tx: Transition, pool: Pool, call: CallState) -> None:
    pool.setdefault(call.tool, {}).setdefault(_name(tx, call.tool, call.args), []).append(call.id)


def _take(tx: Transition, pool: Pool, tool: str, args: dict[str, Any]) -> str | None:
    if tool not in pool or (name := _name(tx, tool, args)) not in pool[tool]:
        return None
    by_arguments = pool[tool]
    id = by_arguments[name].pop(0)
    if not by_arguments[name]:
        del by_arguments[name]
    if not by_arguments:
        del pool[tool]
    return id
