"""The incremental plan parser: text in, `items` out. docs/plans.md describes the language.

`parser` is the entry point, and keeps its `state` between chunks. It first tries `fast_path`.
Otherwise `scanner` and `blocks` cut the stream into one block for each step, using `markers` and
`prose` to skip other text, which `lost_calls` checks for calls. `syntax` or `json_calls` gives a
block its tree, `expressions` converts the tree (with `literals` and `references`), and `binding`
matches the result to the tool's parameters. `schema_checks` and `output_checks` refuse what can't
fit the tools' schemas. `render` turns steps back into text, and `approval_conditions` reads a
profile's condition with the same syntax. `params` puts a request's values into parsed steps.
"""

from .items import Expr, PlanDiscard, PlanEnd, PlanError, PlanItem, PlanNote, PlanStep
from .params import ParsedItem, find_params, parse_once, with_params
from .parser import close, feed
from .render import render
from .state import ParserState

__all__ = [
    "Expr",
    "ParsedItem",
    "ParserState",
    "PlanDiscard",
    "PlanEnd",
    "PlanError",
    "PlanItem",
    "PlanNote",
    "PlanStep",
    "close",
    "feed",
    "find_params",
    "parse_once",
    "render",
    "with_params",
]
