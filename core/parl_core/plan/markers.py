"""The patterns that the scanner looks for around steps. They depend on the run's rules.

Under rules 1 only `<think>` and the trace tokens are markers. From rules 2 on, so is everything in
`model_text.reasoning` and `model_text.call_markup`.
"""

import re
from typing import NamedTuple

from parl_core.model_text import call_markup
from parl_core.model_text.lazy_regex import lazy_regex
from parl_core.model_text.reasoning import FRAMES, LONE_ENDS, REASONING, XML_FRAMES, any_of

TOOL_END = "[TOOL_END]"
LONGEST_SEGMENT_END = 32

_TRACE = (
    r"\[TOOL_END\]|\[CONDITION\b\s*+:?"
    r"|\[TOOL_START(?:\s*+:\s*+(?P<tool>[^\s\[\]]{1,200}+)\s*+\])?"
)
_END_MARKER = r"(?i:<[/|]?END(?:[_ -]?(?:OF|PLAN)[\w |-]{0,20}+>?|>)|\[END[_ ]?OF[\w ]{0,9}+\])"
_TAG = rf"({_END_MARKER})|<[/|]?[A-Za-z][\w|]{{0,30}}+>"
_MARGIN = r"[\s\ufeff`*]*+"
LEADING_TAG = lazy_regex(rf"{_MARGIN}(?!</?think)(?:{_TAG})")

BEFORE_CALLS = ("<tool_call>", "[TOOL_CALLS]")
_FRAMES = FRAMES | XML_FRAMES | dict.fromkeys(("<plan>", *BEFORE_CALLS), ())
# A tag that is in no table, and is named as if it held reasoning.
_REASONING_TAG = (
    r"(?i:[<\[◁]\|?(?P<closes>/|end_)?[\w:]{0,20}?"
    r"(?:think|thought|reason|reflect|scratch|analysis|draft|monologue|ponder|deliberat|brainstorm"
    r"|rationale|musing|contemplat)[\w:|]{0,20}+[>\]▷])"
)
_MODEL_MARKERS = (
    f"(?P<call>{call_markup.STARTS})|(?P<start>{any_of(REASONING)})|(?P<end>{any_of(LONE_ENDS)})"
    f"|(?P<frame>{any_of({*_FRAMES, *(end for ends in _FRAMES.values() for end in ends)})})"
    f"|(?P<aside>{_REASONING_TAG})"
)
REASONING_ENDS = {start: lazy_regex(any_of(kind.ends)) for start, kind in REASONING.items()}


class Markers(NamedTuple):
    segment_end: re.Pattern[str]
    item_end: re.Pattern[str]  # Ends a segment inside a list of calls.
    anywhere: re.Pattern[str]  # A marker in prose. Its last group names the kind.
    leading: re.Pattern[str] | None  # A marker at a line's start, tried before tags and lists.
    lone_end: re.Pattern[str]
    after_step: re.Pattern[str]  # Ends a step before its line ends.


FIRST_RULES = Markers(
    lazy_regex(r"\n|\[TOOL_END\]"),
    lazy_regex(r"\n|\[TOOL_END\]|\)[,\]]|\}"),
    lazy_regex(rf"(?P<start><think(?:ing)?>)|(?P<end></think(?:ing)?>)|{_TRACE}"),
    None,
    REASONING_ENDS["<think>"],
    lazy_regex(_TAG),
)
LATER_RULES = Markers(
    lazy_regex(f"{FIRST_RULES.segment_end.pattern}|{call_markup.ENDS}"),
    lazy_regex(f"{FIRST_RULES.item_end.pattern}|{call_markup.ENDS}"),
    lazy_regex(f"{_MODEL_MARKERS}|{_TRACE}"),
    lazy_regex(f"{_MARGIN}(?:{_MODEL_MARKERS})"),
    lazy_regex(any_of(LONE_ENDS)),
    lazy_regex(f"{_TAG}|{_MODEL_MARKERS}"),
)
