"""Resolves what a step refers to: `$1.a`, a `for` item, a reference in a string, a bare name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from parl_schemas.errors import suggest
from parl_schemas.tools import ToolSpec

from .faults import Blocked, Fault, clip
from .items import Expr, PlanStep
from .schema_checks import has_field, names_whole_output
from .state import ParserState
from .syntax import FIELD, PATH

_TARGET = rf"([0-9]++|{FIELD})({PATH})"
_UNQUOTED = re.compile(rf"\$?{_TARGET}")
_BRACED = re.compile(rf"\$\{{\s*+{_TARGET}\s*+\}}({PATH})")
_IN_TEXT = re.compile(
    rf"\$(?:\$|\{{\s*+{_TARGET}\s*+\}}|(?![0-9]++[.,][0-9]){_TARGET}|(\{{[0-9]))",
)
_ONLY_PATH = re.compile(PATH)
_PATH_PART = re.compile(rf"""\.({FIELD})|\[(?:(-?[0-9]++)|"([^"]*+)"|'([^']*+)')\]""")
_MAX_NUMBER_DIGITS = 9


@dataclass(slots=True)
class Scope:
    """What the step being read can see."""

    state: ParserState
    tools: Mapping[str, ToolSpec]
    number: int
    variable: str | None = None  # The name that the step's `for` gives to an item.
    effects: bool = False  # The text being read goes to a tool with effects.
    labelled: bool = False  # The step is in JSON, where "$label.name$" is a reference.
    may_hold_json: bool = False  # One of the step's strings begins with [ or {.
    # The calls nested in the step so far, and the condition, loop and order that they inherit.
    nested: tuple[PlanStep, ...] = ()
    condition: Expr | None = None
    loop: Expr | None = None
    after: tuple[int, ...] = ()
    numbers: dict[int, int] = field(default_factory=dict)  # By id, of the steps that it reads.

    def unquoted(self, atom: str) -> Expr:
        """A reference that stands outside any string."""
        digits = atom[1:]
        if digits.isdecimal():
            return self._resolve(digits, "")
        if match := _UNQUOTED.fullmatch(atom):
            return self._resolve(match[1], match[2])
        if match := _BRACED.fullmatch(atom):
            return self._resolve(match[1], match[2] + match[3])
        raise Fault(f"{clip(atom)} is not a reference; write one as $1 or $1.field[0]")

    def bare(self, atom: str, implied: bool) -> Expr:
        """A name with no `$`: the item, or where `implied` allows, a field of an earlier step."""
        match = _UNQUOTED.fullmatch(atom)
        if match and match[1] == self.variable:
            return ["item", read_path(match[2])]
        if not match or not implied:
            raise Fault(f"{clip(atom)} has no value; put text in quotes, or refer to a step as $1")
        sources = self.steps_with_field(match[1])
        number = sources[-1] if sources else self.state.last
        if number is None:
            raise Fault(f"no earlier step can give {clip(match[1])}; put a call before this one")
        return ["ref", self.step_id(number), [match[1], *read_path(match[2])]]

    def string(self, text: str) -> Expr:
        """A string's value: a literal, one reference that keeps its type, or interpolated text."""
        if text.lstrip().startswith(("[", "{")):
            self.may_hold_json = True
        if "$" not in text:
            return ["lit", text]
        parts: list[Expr] = []
        literal: list[str] = []
        at = 0
        while match := _IN_TEXT.search(text, at):
            literal.append(text[at : match.start()])
            at = match.end()
            braced, braced_path, target, path, malformed = match.groups()
            whole = match.start() == 0 and at == len(text)
            if malformed:
                raise Fault("a ${...} can't be read; write ${1.field}, or $$ for a dollar sign")
            if self.labelled and self._is_label(braced or target, match):
                source = self._by_label(braced or target, braced_path or path or "")
                at += bool(target) and text.startswith("$", at)
                whole = match.start() == 0 and at == len(text)
            elif braced:
                if match.start() == 0 and not braced_path:
                    if _ONLY_PATH.fullmatch(text, at):
                        return self._resolve(braced, text[at:], quoted=True)
                    if text[at] == "$" and text[at + 1 :] and _ONLY_PATH.fullmatch(text, at + 1):
                        at += 1  # In "${1}$.txt" the second $ only ends the reference.
                source = self._resolve(braced, braced_path, quoted=True)
            elif target and self._is_reference(target, path, whole):
                source = self._resolve(target, path, quoted=True)
            else:
                literal.append(match[0] if target else "$")
                continue
            if whole:
                return source
            if before := "".join(literal):
                parts.append(["lit", before])
            literal.clear()
            parts.append(source)
        rest = "".join(literal) + text[at:]
        if not parts:
            return ["lit", rest]
        return ["text", *parts, ["lit", rest]] if rest else ["text", *parts]

    def steps_with_field(self, name: str) -> list[int]:
        """The numbers of recent steps whose output schema has this field. The nearest is last."""
        steps = sorted(
            step
            for tool, recent in self.state.producers.items()
            if (spec := self.tools.get(tool)) and has_field(spec.returns, name)
            for step in recent
        )
        return [number for _, number in steps]

    def step_id(self, number: int) -> int:
        step_id = self.state.ids[number]
        if step_id is None:
            raise Blocked(f"step {number}")
        self.numbers[step_id] = number
        return step_id

    def labelled_step(self, label: str) -> int:
        """The id of the step that has this label or number."""
        source = self._by_label(label, "") if label in self.state.labels else None
        return int((source or self._resolve(label, ""))[1])

    def _is_label(self, target: str | None, match: re.Match[str]) -> bool:
        if target in self.state.labels:
            return True
        # "$x$" may be a formula, but "$var_9.result$" can only be a mistake.
        if match[4] and match.start() == 0 and match.string[match.end() :] == "$":
            raise Fault(f"{clip(match.string)} names no earlier step's label; use one from above")
        return False

    def _by_label(self, label: str, text: str) -> Expr:
        number, tool = self.state.labels[label]
        step_id, path = self.step_id(number), read_path(text)
        if path and names_whole_output(self.tools[tool].returns, path[0]):
            del path[0]
        return ["ref", step_id, path]

    def _is_reference(self, target: str, path: str, whole: bool) -> bool:
        """Whether an unbraced `$target` in a string is more than text."""
        if not target.isdecimal():
            return target == self.variable or target in self.state.params
        if len(target) > _MAX_NUMBER_DIGITS:
            return False
        if int(target) not in self.state.ids:
            return whole and int(target) == self.number
        if self.effects and not whole:
            written = clip(target + path)
            raise Fault(
                f"${written} in this text may be money, and the tool has effects; "
                f"write ${{{written}}} for the step's output, or $${written} for dollars"
            )
        return True

    def _resolve(self, target: str, path: str, quoted: bool = False) -> Expr:
        if target.isdecimal() and len(target) <= _MAX_NUMBER_DIGITS:
            number = int(target)
            if number in self.state.ids:
                return ["ref", self.step_id(number), read_path(path) if path else []]
            what = "this step itself" if number == self.number else "not an earlier step"
        elif target == self.variable:
            return ["item", read_path(path)]
        elif target in self.state.params:
            return ["param", target, read_path(path)]
        elif self.state.params:
            raise Fault(
                f"${clip(target)} is not in params{suggest(clip(target), self.state.params)}"
            )
        else:
            what = "neither an earlier step nor the item of a for"
        advice = ", or write $$ for a dollar sign" if quoted else ""
        raise Fault(f"${clip(target)} is {what}; refer to a step above this one{advice}")


def read_path(text: str) -> list[str | int]:
    return [
        int(index) if index else name or double or single
        for name, index, double, single in _PATH_PART.findall(text)
    ]
