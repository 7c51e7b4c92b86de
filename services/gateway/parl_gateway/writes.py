"""The writes that a cancel or a denial may undo, with a hash by which either can name them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from parl_gateway.bodies import Body
from parl_gateway.engine import Engine, Run
from parl_gateway.errors import Refusal
from parl_schemas.errors import UnknownRun
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status, StepOutcome
from parl_schemas.values import canonical_digest

_NOT_UNDONE_YET = (Status.NOT_STARTED, Status.RUNNING, Status.SKIPPED)


class Write(BaseModel):
    """A write that is in flight or was applied."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    request_id: str
    step: int | None
    """None for a call of a plan that was replaced."""
    tool: str
    args: dict[str, Any] | None
    undo: list[str]
    """The tools that undo it. With none, it stays."""
    above: bool
    """It belongs to a run that this one is inside, and is undone only if that run fails too."""


class Writes(BaseModel):
    writes: list[Write]
    hash: str


class MayUndo(Body):
    writes_hash: Annotated[str, Field(min_length=1)] | None = None
    """Only if the run is live, and `GET /runs/{request_id}/writes` still gives this `hash`."""


async def writes_around(engine: Engine, first: Outcome) -> Writes:
    """A run's failure undoes its live children, and may fail the runs that it is inside."""
    related, seen, writes = [(first, False)], {first.request_id}, []
    for run, is_above in related:
        others = {run.parent.request_id: True} if run.parent else {}
        for step, call in _calls(masked(run)):
            if call.undo is not None and call.undo.status in _NOT_UNDONE_YET:
                write = Write(
                    request_id=run.request_id,
                    step=step,
                    tool=call.tool,
                    args=call.args,
                    undo=call.undo.tools,
                    above=is_above,
                )
                writes.append(write)
            if call.run is not None and call.status is Status.RUNNING:
                others[call.run] = is_above
        for id in sorted(others.keys() - seen):
            seen.add(id)
            with suppress(UnknownRun):  # A child that has yet to start has made no write.
                other = await engine.get(id, tenant=run.tenant)
                related.append((await other.status(), others[id]))
    return Writes(writes=writes, hash=canonical_digest([one.model_dump() for one in writes]))


async def check_writes(
    engine: Engine, run: Run, asked: MayUndo, view: Outcome | None = None
) -> None:
    """Give the run's `view` if it has just been read."""
    if asked.writes_hash is None:
        return
    view = view or await run.status()
    if view.ended_at is not None:
        raise Refusal(409, f"run {run.request_id} has already ended {view.status}")
    if (await writes_around(engine, view)).hash != asked.writes_hash:
        cause = f"the writes of run {run.request_id} have changed since they were listed"
        raise Refusal(409, f"{cause}, so nothing was done; look at them again")


def _calls(run: Outcome) -> Iterator[tuple[int | None, StepOutcome]]:
    for number, step in run.steps.items():
        yield from ((number, call) for call in step.calls)
    yield from ((None, call) for call in run.superseded)
