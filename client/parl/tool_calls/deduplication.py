"""Deduplicates the calls of a turn that has a `request_id`, and so may be a reworded retry.

A read's run is named for its arguments. The turn's writes to one tool are numbered instead, with no
gaps, so that a retry can find them all, and see which of them it has not asked for again.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count

from parl.run import Run
from parl.tool_calls.dialect import Json
from parl_planner.native import BadCall
from parl_schemas import plan_text
from parl_schemas.errors import Conflict
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.shapes import Shape, as_received
from parl_schemas.tools import ToolSpec
from parl_schemas.values import canonical_digest, digest, printable

Submit = Callable[[str, str | None], Awaitable[Run]]  # Takes a plan and a request_id.
Find = Callable[[str], Awaitable[Run | None]]

Match = tuple[str, int]  # A digest of a call's values, and its number among equal calls.


@dataclass
class _Writes:
    """A turn's writes to one tool."""

    asked: set[Match] = field(default_factory=set)  # By this response.
    made: dict[Match, Run] = field(default_factory=dict)  # By this or an earlier response.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_loaded: bool = False


def plan_for(spec: ToolSpec, args: Json) -> str:
    return f"1. {plan_text.call(spec.name, args)}"


class Deduplicator:
    def __init__(self, request_id: str, submit: Submit, find: Find) -> None:
        self._request_id = request_id
        self._submit = submit
        self._find = find
        self._seen: Counter[str] = Counter()
        self._seen_as_typed: Counter[str] = Counter()
        self._writes: dict[str, _Writes] = defaultdict(_Writes)

    def register(
        self, spec: ToolSpec, args: Json, ended: asyncio.Future[bool]
    ) -> Callable[[], Awaitable[Run]]:
        """Counts a call as it arrives. Gives a function that starts or finds the call's run, and
        may raise `BadCall`."""
        values, as_typed = _values(spec, args), canonical_digest([spec.name, args])
        self._seen[values] += 1
        self._seen_as_typed[as_typed] += 1
        match, plan = (values, self._seen[values]), plan_for(spec, args)
        if not spec.profile.ledgered:
            return lambda: self._start_read(plan, f"{self._request_id}.{values}.{match[1]}")
        self._writes[spec.name].asked.add(match)
        stored_as = f"{self._request_id}.{as_typed}.{self._seen_as_typed[as_typed]}"

        async def start() -> Run:
            # Format 1 named a write for its literal arguments, and stored runs keep their names.
            return await self._find(stored_as) or await self._start_write(spec, plan, match, ended)

        return start

    async def _start_read(self, plan: str, name: str) -> Run:
        try:
            return await self._submit(plan, name)
        except Conflict:  # The same values, spelt otherwise.
            return await self._find(name) or await self._submit(plan, None)

    async def _start_write(
        self, spec: ToolSpec, plan: str, match: Match, ended: asyncio.Future[bool]
    ) -> Run:
        writes = self._writes[spec.name]
        while True:
            async with writes.lock:
                if not writes.is_loaded:
                    await self._load_writes(spec, writes)
                if match in writes.made:
                    return writes.made[match]
                others = [run for made, run in writes.made.items() if made not in writes.asked]
                if not others:
                    try:
                        run = await self._submit(plan, self._name(spec, len(writes.made) + 1))
                    except Conflict:  # Another try at this turn is under way, and got there first.
                        writes.is_loaded = False
                        continue
                    writes.made[_next_match(writes, match[0])] = run
                    continue
            if not ended.done():  # The rest of the response may yet repeat those writes.
                await asyncio.shield(ended)
                continue
            outcomes = [await run.result() for run in others]
            if done := [outcome for outcome in outcomes if _may_have_applied(outcome)]:
                raise BadCall(_already_done(spec, done))
            writes.asked.update(made for made, run in writes.made.items() if run in others)

    async def _load_writes(self, spec: ToolSpec, writes: _Writes) -> None:
        for number in count(len(writes.made) + 1):
            if (run := await self._find(self._name(spec, number))) is None:
                break
            step = (await run.status()).steps.get(1)
            values = _values(spec, step.args) if step and step.args is not None else ""
            writes.made[_next_match(writes, values)] = run
        writes.is_loaded = True

    def _name(self, spec: ToolSpec, number: int) -> str:
        return f"{self._request_id}.{digest(spec.name)}.write-{number}"


def _values(spec: ToolSpec, args: Json) -> str:
    return canonical_digest([spec.name, as_received(args, Shape.of(spec.parameters))])


def _next_match(writes: _Writes, values: str) -> Match:
    return next((values, n) for n in count(1) if (values, n) not in writes.made)


def _may_have_applied(outcome: Outcome) -> bool:
    if (step := outcome.steps.get(1)) is None:  # It had no steps, or the store lost them.
        return outcome.status is Status.SUCCESS or bool(outcome.forgotten)
    return step.status in (Status.SUCCESS, Status.UNKNOWN) or bool(step.applied)


def _already_done(spec: ToolSpec, outcomes: list[Outcome]) -> str:
    descriptions = []
    for step in (step for outcome in outcomes for step in masked(outcome).steps.values()):
        call = printable(f"{spec.name}({plan_text.as_json(step.args)})", 600)
        if step.status is Status.SUCCESS:
            descriptions.append(f"{call} returned {printable(plan_text.as_json(step.output), 600)}")
        else:
            descriptions.append(f"{call} {'happened' if step.applied else 'may have happened'}")
    return (
        f"it was not run, since an earlier try at this turn already called {spec.name}: "
        f"{'; '.join(descriptions)}. Call it again only if the user wants a further one"
    )
