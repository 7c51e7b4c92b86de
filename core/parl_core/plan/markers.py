"""The patterns that the scanner looks for around steps. They depend on the run's rules.

Under rules 1 only `<think>` and the trace tokens are markers. From rules 2 on, so is everything in
`parl_core.model_text.reasoning` and `parl_core.model_text.call_markup`.
"""

import re
from typing import NamedTuple

from parl_core.model_text import call_markup
from parl_core.model_text.reasoning import (
    FRAMES,
    FRAMES_AFTER_REASONING,
    LONE_ENDS,
    REASONING,
    any_of,
)

TOOL_END = "[TOOL_END]"
LONGEST_SEGMENT_END = 32

_TRACE = (
    r"\[TOOL_END\]|\[CONDITION\b\s*+:?"
    r"|\[TOOL_START(?:\s*+:\s*+(?P<tool>[^\s\[\]]{1,200}+)\s*+\])?"
)
_END_MARKER = r"(?i:<[/|]?END(?:[_ -]?(?:OF|PLAN)[\w |-]{0,20}+>?|>)|\[END[_ ]?OF[\w ]{0,9}+\])"
_TAG = rf"({_END_MARKER})|<[/|]?[A-Za-z][\w|]{{0,30}}+>"
_MARGIN = r"[\s\ufeff`*]*+"
LEADING_TAG = re.compile(rf"{_MARGIN}(?!</?think)(?:{_TAG})")

BEFORE_CALLS = ("<tool_call>", "[TOOL_CALLS]")
_FRAMES = FRAMES | FRAMES_AFTER_REASONING | dict.fromkeys(("<plan>", *BEFORE_CALLS), ())
# A tag that is in no table, and is named as if it held reasoning.
_REASONING_TAG = (
    r"(?i:[<\[◁]\|?(?P<closes>/|end_)?[\w:]{0,20}?"
    r"(?:think|thought|reason|reflect|scratch|analysis|draft|monologue)[\w:|]{0,20}+[>\]▷])"
)
_MODEL_MARKERS = (
    f"(?P<call>{call_markup.STARTS})|(?P<start>{any_of(REASONING)})|(?P<end>{any_of(LONE_ENDS)})"
    f"|(?P<frame>{any_of({*_FRAMES, *(end for ends in _FRAMES.values() for end in ends)})})"
    f"|(?P<aside>{_REASONING_TAG})"
)
REASONING_ENDS = {start: re.compile(any_of(kind.ends)) for start, kind in REASONING.items()}


class Markers(NamedTuple):
    segment_end: re.Pattern[str]
    item_end: re.Pattern[str]  # The same, in a list of calls.
    anywhere: re.Pattern[str]  # In prose. Its last group says which kind it found.
    leading: re.Pattern[str] | None  # Those that a line's start could pass for a tag or a list.
    lone_end: re.Pattern[str]
    after_step: re.Pattern[str]  # Ends a step before its line ends.


FIRST_RULES = Markers(
    re.compile(r"\n|\[TOOL_END\]"),
    re.compile(r"\n|\[TOOL_END\]|\)[,\]]|\}"),
    re.compile(rf"(?P<start><think(?:ing)?>)|(?P<end></think(?:ing)?>)|{_TRACE}"),
    None,
    REASONING_ENDS["<think>"],
    re.compile(_TAG),
)
LATER_RULES = Markers(
    re.compile(f"{FIRST_RULES.segment_end.pattern}|{call_markup.ENDS}"),
    re.compile(f"{FIRST_RULES.item_end.pattern}|{call_markup.ENDS}"),
    re.compile(f"{_MODEL_MARKERS}|{_TRACE}"),
    re.compile(f"{_MARGIN}(?:{_MODEL_MARKERS})"),
    re.compile(any_of(LONE_ENDS)),
    re.compile(f"{_TAG}|{_MODEL_MARKERS}"),
)
