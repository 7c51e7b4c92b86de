"""Checks an answer: against the request's JSON Schema, and for calls that were never made."""

import re
from typing import Any

from pydantic_core import from_json

from parl_core.machine import events, planning, schema_check
from parl_core.machine.transition import Transition
from parl_core.model_text.call_markup import CODE
from parl_core.model_text.call_mentions import Mention, find_mentions, unmade
from parl_schemas.values import check_nesting, plain, printable

_FENCED = re.compile(r"```(?:json)?\s*+(.*)```", re.DOTALL)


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


def problems(answer: Any, schema: dict[str, Any]) -> list[str]:
    return schema_check.problems(answer, schema, "the answer does not fit output_type")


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
    return next(unmade((mention for mention in mentions if not mention.is_vague), calls), None)
