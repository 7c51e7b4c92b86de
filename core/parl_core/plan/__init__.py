"""The incremental plan parser: text in, steps out. docs/plans.md describes the language.

`scanner` and `blocks` cut the stream into blocks, with `markers` and `prose` to tell steps from the
text around them, and `lost_calls` to see that this text hides no call.
`syntax` gives a block its tree, `expressions` turns the tree into expressions (with `literals`
and `references`), and `binding` matches them to a tool's parameters. `outputs` holds their
references against the output schemas. `parser` joins these up, and `plain` is a short cut.
`json_calls` reads steps that are JSON objects, and `render` turns steps back into text.
"""

from .items import Expr, PlanDiscard, PlanEnd, PlanError, PlanItem, PlanNote, PlanStep
from .parser import close, feed
from .render import render
from .state import ParserState

__all__ = [
    "Expr",
    "ParserState",
    "PlanDiscard",
    "PlanEnd",
    "PlanError",
    "PlanItem",
    "PlanNote",
    "PlanStep",
    "close",
    "feed",
    "render",
]
