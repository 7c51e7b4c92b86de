"""A short cut for the usual line: `2. tool("text", name=[1, $1.field])`, and nothing else on it.

It gives what the scanner and the parser would, in half the time. Whatever is less plain, or
wrong in any way, it leaves to them.
"""

import re
from collections.abc import Mapping

from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from .binding import bind
from .faults import Fault
from .model import Expr, PlanItem, PlanStep
from .scanner import WINDOW
from .state import ParserState

# No group is possessive: on Python 3.11.2 one can match a line that it should not.
_NAME = r"[A-Za-z_]\w*+"
_ATOM = (
    r"-?+(?:0|[1-9]\d{0,17}+)(?:\.\d{1,18}+)?"
    rf"|\$[1-9]\d{{0,8}}+(?:\.{_NAME})*"
    r'|"[^"\\$\n\ud800-\udfff\ufffd]*+"'
)
_VALUE = rf"{_ATOM}|\[(?:(?:{_ATOM})(?:, ?+(?:{_ATOM}))*)?\]"
_ANY = rf"(?:{_NAME}=)?(?:{_VALUE})"
_LINE = re.compile(rf"([1-9]\d{{0,8}}+)\. ({_NAME})\(((?:{_ANY}(?:, ?+{_ANY})*)?)\)\n", re.ASCII)
_arguments = re.compile(rf"(?:({_NAME})=)?({_VALUE})", re.ASCII).findall
_atoms = re.compile(_ATOM, re.ASCII).findall
_KEYWORDS = {"if", "for", "in", "is", "not", "and", "or"}


def read_lines(
    state: ParserState, text: str, tools: Mapping[str, ToolSpec], limits: Limits
) -> tuple[list[PlanItem], int]:
    """The plain steps that the text begins with, and where they end."""
    steps: list[PlanItem] = []
    at, ids = 0, state.ids
    if (
        state.block
        or state.mid_line
        or state.think_line
        or state.list_line
        or state.guards
        or state.ended
        or state.halted
        or limits.max_nesting < 2
    ):
        return steps, at
    longest = min(WINDOW, limits.max_step_bytes // 4)  # A character is up to four bytes.
    while line := _LINE.match(text, at, at + longest):
        number, spec = int(line[1]), tools.get(line[2])
        if spec is None or number in ids or line[2] in _KEYWORDS:
            break
        try:
            args = _bind(spec, line[3], ids)
        except Fault:
            break
        steps.append(PlanStep(state.next_id, number, state.line, line[2], args, None, None, []))
        ids[number], state.last, at = state.next_id, number, line.end()
        state.next_id += 1
        state.line += 1
        if spec.returns:
            state.note_producer(line[2], number)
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
        number, *path = text[1:].split(".")
        if (id := ids.get(int(number))) is None:
            raise Fault("there is no such step")
        return ["ref", id, path]
    if first != "[":
        return ["lit", float(text) if "." in text else int(text)]
    items = [_value(atom, ids) for atom in _atoms(text)]
    return ["list", *items] if "$" in text else ["lit", [item[1] for item in items]]
