"""Checks an answer: against the request's JSON Schema, and for calls that were never made."""

import re
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from parl_core.machine import events, planning
from parl_core.machine.transition import Transition
from parl_core.model_text.call_markup import CODE
from parl_core.model_text.call_mentions import Mention, find_mentions, unmade
from parl_schemas.patterns import linear, make_linear
from parl_schemas.values import check_nesting, plain, printable

_FENCED = re.compile(r"```(?:json)?\s*+(.*)```", re.DOTALL)
_MAX_PROBLEMS = 5
_MISFIT = "the answer does not fit output_type"
_BASE_LOOKUPS, _LOOKUPS_PER_PAIR = 2000, 20


def read(text: str, schema: dict[str, Any], max_bytes: int) -> tuple[Any, list[str]]:
    """The value that the model wrote, and what is wrong with it."""
    data = (fenced[1] if (fenced := _FENCED.fullmatch(text)) else text).encode()
    try:
        value = from_json(data)
        check_nesting(value, data)
        value, _ = plain(value, max_bytes)
    except ValueError as error:
        wrong = [f"the answer is not JSON ({printable(str(error), 100)})"]
    else:
        if not (wrong := problems(value, schema)):
            return value, []
    # Where text is wanted, models leave the quotes out.
    return text, wrong if problems(text, schema) else []


def problems(value: Any, schema: dict[str, Any], misfit: str = _MISFIT) -> list[str]:
    from jsonschema import Draft202012Validator  # Slow to import, and few runs need it.
    from referencing import Registry

    # The empty registry stops a `$ref` from being fetched.
    try:
        # An ordinary schema holds each of its parts against each part of the value once at most.
        metered = _metered(
            schema, _BASE_LOOKUPS + _LOOKUPS_PER_PAIR * _parts(schema) * _parts(value)
        )
        causes = make_linear(metered)
        errors = linear(Draft202012Validator)(metered, registry=Registry()).iter_errors(value)
        causes += [
            f"{error.json_path}: {error.message}".removeprefix("$").lstrip(".: ")
            for error in islice(errors, _MAX_PROBLEMS)
        ]
    except Exception as error:  # A schema that is wrong can raise nearly anything.
        causes = [f"its schema can't be used: {error!r}"]
    return [printable(f"{misfit}: {cause}", 300) for cause in causes]


def unmade_calls(tx: Transition, answer: str, may_replan: bool) -> list[str]:
    """The model may believe that it has made a call which it only wrote into its answer."""
    if (lost := _unmade_call(tx, answer)) is None:
        return []
    call = f"a call to {lost.tool}" if lost.tool else "a tool call"
    if tx.run.planner.rejected and _unmade_call(tx, CODE.sub(" ", answer)) is None:
        # The model has been corrected once and still shows the call as code, so it is an example.
        events.add_note_once(tx.run, f"the answer shows {call}, which was not made")
        return []
    ask = "ask for it as a further call if it is needed, or else " * may_replan
    return [f"the answer has {call}, which was not made; {ask}answer without writing the call"]


def _unmade_call(tx: Transition, text: str) -> Mention | None:
    steps, mentions = tx.run.graph.steps.values(), find_mentions(text, planning.callable_tools(tx))
    calls = [(call.tool, call.args) for call in tx.run.calls.by_id.values()]
    calls += [(step.plan.tool, step.plan.args) for step in steps if not step.calls]
    return next(unmade((mention for mention in mentions if not mention.vague), calls), None)


def _parts(value: Any) -> int:
    """An upper bound on the number of values inside this one."""
    return 1 + sum(map(to_json(value).count, b",[{"))


class _Meter:
    __slots__ = ("left",)

    def __init__(self, left: int) -> None:
        self.left = left

    def tick(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise ValueError("it takes too long to check")


class _Metered(dict[str, Any]):
    __slots__ = ("meter",)

    meter: _Meter

    def get(self, key: str, default: Any = None, /) -> Any:
        self.meter.tick()
        return super().get(key, default)


def _metered(schema: dict[str, Any], looks: int) -> Any:
    """A copy of the schema that raises after so many look-ups, at the same point on every replay.

    An agent may give the schema, and 40 definitions that each refer twice to the one before would
    stop every run for years.
    """
    meter = _Meter(looks)

    def copy(part: Any) -> Any:
        if isinstance(part, dict):
            part = _Metered({key: copy(value) for key, value in part.items()})
            part.meter = meter
        elif isinstance(part, list):
            part = [copy(item) for item in part]
        return part

    return copy(schema)
