"""The incremental plan parser: text in, steps out. docs/plans.md describes the language.

`scanner` cuts the stream into blocks, with `prose` to tell steps from the text around them.
`syntax` gives a block its tree, `expressions` turns the tree into expressions (with `literals`
and `references`), and `binding` matches them to a tool's parameters. `parser` joins these up.
"""

from .model import Expr, PlanEnd, PlanError, PlanItem, PlanNote, PlanStep
from .parser import close, feed
from .state import ParserState

__all__ = [
    "Expr",
    "ParserState",
    "PlanEnd",
    "PlanError",
    "PlanItem",
    "PlanNote",
    "PlanStep",
    "close",
    "feed",
]
