"""The incremental plan parser: text in, steps out. docs/plans.md describes the language.

`scanner` cuts the stream into blocks, with `prose` to tell steps from the text around them.
`syntax` gives a block its tree, `expressions` turns the tree into expressions (with `literals`
and `references`), and `binding` matches them to a tool's parameters. `parser` joins these up.
`json_calls` reads steps that are JSON objects, and `render` turns steps back into text.
"""

from .model import Expr, PlanEnd, PlanError, PlanItem, PlanNote, PlanStep, PlanVoid
from .parser import close, feed
from .render import render
from .state import ParserState

__all__ = [
    "Expr",
    "ParserState",
    "PlanEnd",
    "PlanError",
    "PlanItem",
    "PlanNote",
    "PlanStep",
    "PlanVoid",
    "close",
    "feed",
    "render",
]
