"""Checks the text that no step is read from, so that no call is lost and no draft is run.

The scanner reports what it saw, in order among the steps, and the parser passes each report here.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from parl_core.model_text.call_mentions import Mention, unmade

from .faults import clip
from .items import PlanDiscard, PlanError, PlanItem, PlanNote, PlanStep
from .state import Block, ParserState

_MAX_MENTIONS = 1000  # Mentions stay in the parser's state until the plan ends.
_JOIN = re.compile(r"join\(\)\W*+")


class CallInReasoning(NamedTuple):
    """Text inside reasoning that looks like a call."""

    line: int


class ReasoningTag(NamedTuple):
    """An unknown tag whose name suggests that it marks reasoning."""

    line: int
    tag: str
    closes: bool


def record(state: ParserState, found: Mention | CallInReasoning | ReasoningTag) -> list[PlanError]:
    if isinstance(found, CallInReasoning):
        state.draft_line = state.draft_line or found.line
    elif isinstance(found, ReasoningTag):
        before, state.steps_before_tag = (
            max(state.steps_before_tag, state.inherited_steps),
            len(state.ids),
        )
        if found.closes and len(state.ids) > before:
            cause = f"the steps before {found.tag} may be a draft; write only the final plan"
            return [PlanError(found.line, cause)]
    elif len(state.mentions) >= _MAX_MENTIONS or (found.is_certain and not found.in_comment):
        return [_lost(found)]
    else:
        state.mentions.append(found)
    return []


def before_discard(state: ParserState, discard: PlanDiscard) -> None:
    if state.mentions or len(state.ids) > state.inherited_steps:
        state.draft_line = discard.line


def after_end(state: ParserState, found: Block | PlanError) -> list[PlanItem]:
    """Reports text after the plan's end. The plan may have been a draft, in unknown markers."""
    if isinstance(found, Block) and found.kind == "condition":
        return []
    if state.rules > 1 and not _only_ends_again(state, found):
        cause = "the plan goes on after its end; write one plan, with no draft, and end it last"
        return [PlanError(found.line, cause)]
    what = "a step" if isinstance(found, Block) else "text"
    return [PlanNote(found.line, f"{what} after the end of the plan was not run")]


def _only_ends_again(state: ParserState, found: Block | PlanError) -> bool:
    """Whether this is only a second ending, as `3. join()` after `2. finish($1)`."""
    if not isinstance(found, Block) or found.kind != "numbered" or int(found.label) in state.ids:
        return False
    return _JOIN.fullmatch("".join(found.parts)) is not None


def at_end(state: ParserState, steps: Iterable[PlanStep]) -> list[PlanError]:
    mentions, state.mentions = state.mentions, []
    if state.rules < 2 or state.halted:
        return []
    is_empty = len(state.ids) == state.inherited_steps
    if is_empty and state.draft_line and not (state.has_prose or state.ended):
        cause = "the only calls are inside the reasoning, so none runs; write the plan after it"
        return [PlanError(state.draft_line, cause)]
    # A commented-out call is taken as deliberate, unless the plan has no other step.
    meant = [mention for mention in mentions if is_empty or not mention.in_comment]
    return [_lost(mention) for mention in unmade(meant, ((s.tool, s.args) for s in steps))]


def _lost(mention: Mention) -> PlanError:
    name = clip(mention.tool)
    what = f"a call to {name}" if name else "a piece of a tool call"
    advice = f"write it as a step of its own, as in 1. {name or 'tool'}(...), or leave it out"
    return PlanError(mention.line, f"this looks like {what}, but no step makes it; {advice}")
