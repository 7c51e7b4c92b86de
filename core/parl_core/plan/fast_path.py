"""A fast path for the usual line: `2. tool("text", name=[1, $1.field])`, and nothing else on it.

It gives the same steps as the scanner and the parser would, in half the time. Any other line, and
any line with an error, is left to them.
"""

import re
from collections.abc import Mapping

from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from .binding import bind
from .faults import Fault
from .items import Expr, PlanItem, PlanStep
from .output_checks import plainly_fit
from .scanner import WINDOW
from .state import ParserState

# No group is possessive: on Python 3.11.2 one can match a line that it should not.
_NAME = r"[A-Za-z_]\w*+"
# A string that begins with a bracket may be JSON for `binding` to decode, so it is not plain.
_ATOM = (
    r"-?+(?:0|[1-9]\d{0,17}+)(?:\.\d{1,18}+)?"
    rf"|\$[1-9]\d{{0,8}}+(?:\.{_NAME})*"
    r'|"(?![^!-~]*+[\[{])[^"\\$\n\ud800-\udfff\ufffd]*+"'
)
_VALUE = rf"{_ATOM}|\[(?:(?:{_ATOM})(?:, ?+(?:{_ATOM}))*)?\]"
_ANY = rf"(?:{_NAME}=)?(?:{_VALUE})"
_LINE = re.compile(rf"([1-9]\d{{0,8}}+)\. ({_NAME})\(((?:{_ANY}(?:, ?+{_ANY})*)?)\)\n", re.ASCII)
_arguments = re.compile(rf"(?:({_NAME})=)?({_VALUE})", re.ASCII).findall
_atoms = re.compile(_ATOM, re.ASCII).findall
_KEYWORDS = {"if", "for", "in", "is", "not", "and", "or"}


def is_between_steps(state: ParserState) -> bool:
    """Whether a step may begin here, with nothing left open before it."""
    return not (
        state.block
        or state.mid_line
        or state.reasoning_line
        or state.list_line
        or state.conditions
        or state.ended
        or state.halted
    )


def read_lines(
    state: ParserState, text: str, tools: Mapping[str, ToolSpec], limits: Limits
) -> tuple[list[PlanItem], int]:
    """The steps of the plain lines that the text begins with, and where those lines end."""
    steps: list[PlanItem] = []
    at, ids = 0, state.ids
    if not is_between_steps(state) or limits.max_nesting < 2:
        return steps, at
    longest = min(WINDOW, limits.max_step_bytes // 4)  # A character is up to four bytes.
    while line := _LINE.match(text, at, at + longest):
        label, tool, arguments = line.groups()
        number, id, spec = int(label), state.next_id, tools.get(tool)
        if spec is None or number in ids or tool in _KEYWORDS:
            break
        try:
            args = _bind(spec, arguments, ids)
        except Fault:
            break
        if "$" in arguments and not plainly_fit(state, tools, spec, args):
            break
        steps.append(PlanStep(id, number, state.line, tool, args, None, None, []))
        ids[number], state.last, at = id, number, line.end()
        state.next_id += 1
        state.line += 1
        if spec.returns:
            state.note_producer(tool, number)
            state.outputs[id] = tool
    return steps, at


def _bind(spec: ToolSpec, text: str, ids: dict[int, int | None]) -> dict[str, Expr]:
    positional: list[Expr] = []
    named: list[tuple[str, Expr]] = []
    for name, value in _arguments(text):
        if name:
            named.append((name, _value(value, ids)))
        elif named:
            raise Fault("a positional argument follows a named one")
        else:
            positional.append(_value(value, ids))
    return bind(spec, positional, named)


def _value(text: str, ids: dict[int, int | None]) -> Expr:
    first = text[0]
    if first == '"':
        return ["lit", text[1:-1]]
    if first == "$":
        number, _, path = text.partition(".")
        if (id := ids.get(int(number[1:]))) is None:
            raise Fault("there is no such step")
        return ["ref", id, path.split(".") if path else []]
    if first != "[":
        return ["lit", float(text) if "." in text else int(text)]
    atoms = _atoms(text) if '"' in text else text[1:-1].replace(",", " ").split()
    items = [_value(atom, ids) for atom in atoms]
    return ["list", *items] if "$" in text else ["lit", [item[1] for item in items]]
