"""Calls that a later plan finds already made, matched by tool and arguments, one to one.

An *unmatched* call belonged to a plan that was replaced, and moves to the step that claims it. An
*earlier* call belongs to a step from before a replan, so the step that repeats it gets a copy.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from parl_core.machine import calls
from parl_core.machine.call_state import CallState
from parl_core.machine.state import CallIndex
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status
from parl_schemas.shapes import Shape, as_received
from parl_schemas.values import canonical_digest


def add_unmatched(tx: Transition, call: CallState) -> None:
    call.step_id = None
    _put(tx, tx.run.reusable.unmatched_calls, call)


def remove_unmatched(tx: Transition, ids: Container[str]) -> None:
    """For calls that turned out not to have been made, or that are to be made again."""
    reusable = tx.run.reusable
    others = (id for id in ids_in(reusable.unmatched_calls) if id not in ids)
    reusable.unmatched_calls = _index(tx, others)


def forget_unmatched_reads(tx: Transition) -> None:
    _drop_reads(tx, tx.run.reusable.unmatched_calls)


def forget_reads(tx: Transition) -> None:
    """They came before a write or a wait that the plans so far did not have."""
    _drop_reads(tx, tx.run.reusable.unmatched_calls)
    _drop_reads(tx, tx.run.reusable.earlier_calls)


def _drop_reads(tx: Transition, index: CallIndex) -> None:
    for tool in index.keys() - tx.catalog.machine_tools:
        if not tx.catalog.tools[tool].profile.ledgered:
            del index[tool]


def reindex(tx: Transition) -> None:
    """Arguments match by their tool's schema and the run's rules, and one of those has changed."""
    reusable = tx.run.reusable
    reusable.unmatched_calls = _index(tx, ids_in(reusable.unmatched_calls))
    earlier = dict.fromkeys(ids_in(reusable.earlier_calls))
    reusable.earlier_calls = _index(tx, earlier, as_changed_too=True)


def offer_earlier_calls(tx: Transition) -> None:
    run = tx.run
    own = (c for step in run.graph.steps.values() for c in run.calls_of(step) if c.copy_of is None)
    made = (call.id for call in own if call.status is Status.SUCCESS or call.applied)
    run.reusable.earlier_calls = _index(tx, made, as_changed_too=True)


def find(tx: Transition, id: str, tool: str, args: dict[str, Any]) -> CallState | None:
    """`id` names the copy, if one is made."""
    run, profile = tx.run, tx.catalog.tools[tool].profile
    # A program's read must see the writes that come before it, and no others.
    is_read = not profile.ledgered and tool not in tx.catalog.machine_tools
    writes = program.writes if is_read and (program := run.program) else None
    if (found := _take(tx, run.reusable.unmatched_calls, tool, args, writes)) is not None:
        return found
    if tool in tx.catalog.machine_tools and not profile.acts_as_write:
        return None  # Such as a wait: having waited once does not count as waiting again.
    while (old := _take(tx, run.reusable.earlier_calls, tool, args)) is not None:
        # A read is made again once another call has changed the world. A write never is.
        is_current = old.writes_applied_at_start + profile.has_effects == run.calls.writes_applied
        if profile.acts_as_write or is_current:
            copy = CallState(id, tool, args, old.step_number, status=old.status, copy_of=old.id)
            copy.output, copy.error = old.output, old.error
            copy.fallbacks, copy.cached = old.fallbacks, old.cached
            if old.decided and _digest(tx, tool, args) != _digest(tx, tool, old.args):
                copy.args, copy.decided = old.args, old.decided
            old.copies += (id,)
            return calls.add(run, copy)
    return None


def ids_in(index: CallIndex) -> Iterator[str]:
    return (id for by_arguments in index.values() for ids in by_arguments.values() for id in ids)


def _digest(tx: Transition, tool: str, args: dict[str, Any]) -> str:
    if tx.run.rules > 1:
        args = as_received(args, Shape.of(tx.catalog.tools[tool].parameters))
    return canonical_digest(args)


def _index(tx: Transition, ids: Iterable[str], as_changed_too: bool = False) -> CallIndex:
    """A model that has seen an approver's change may repeat the call in either form."""
    index: CallIndex = {}
    for call in map(tx.run.calls.by_id.__getitem__, ids):
        _put(tx, index, call)
        if as_changed_too and call.original_args is not None:
            _put(tx, index, call, call.args)
    return index


def _put(
    tx: Transition, index: CallIndex, call: CallState, args: dict[str, Any] | None = None
) -> None:
    """By default, under the arguments that its plan asked for."""
    asked = next(one for one in (args, call.original_args, call.args) if one is not None)
    index.setdefault(call.tool, {}).setdefault(_digest(tx, call.tool, asked), []).append(call.id)


def _take(
    tx: Transition, index: CallIndex, tool: str, args: dict[str, Any], writes: int | None = None
) -> CallState | None:
    """With `writes`, only a call that came after so many."""
    if tool not in index or (digest := _digest(tx, tool, args)) not in index[tool]:
        return None
    by_arguments, by_id = index[tool], tx.run.calls.by_id
    fitting = (id for id in by_arguments[digest] if writes in (None, by_id[id].writes_before))
    if (id := next(fitting, None)) is None:
        return None
    by_arguments[digest].remove(id)
    if not by_arguments[digest]:
        del by_arguments[digest]
    if not by_arguments:
        del index[tool]
    return by_id[id]
