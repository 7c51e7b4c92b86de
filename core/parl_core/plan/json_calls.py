"""Reads a call that is written as a JSON object, in the spellings that models have been taught."""

import ast
from dataclasses import dataclass, field

from .expressions import ExpressionReader
from .faults import Fault, clip
from .items import Expr
from .literals import read_string
from .syntax import read_expression

_NAMES = ("name", "tool", "tool_name", "function", "action")
_ARGUMENTS = ("arguments", "args", "parameters", "params", "input", "action_input")
_LABELS = ("label", "id", "step")
_ORDER = ("after", "depends_on", "dependencies")
_WRAPPERS = ("function", "tool_call", "call", "action")
# Any other key is refused: it could be a condition, and the call would run without it.
_REMARKS = ("type", "index", "thought", "reason", "reasoning", "description", "comment")


@dataclass(slots=True)
class JsonCall:
    atoms: list[str]
    tool: str = ""
    number: int | None = None
    label: str | None = None
    after: list[str] = field(default_factory=list)  # Numbers and labels, without their `$`.
    values: ast.expr | None = None

    def arguments(self, reader: ExpressionReader) -> tuple[list[Expr], list[tuple[str, Expr]]]:
        node = self.values
        if isinstance(node, ast.Name) and (text := _text(node, self.atoms)) is not None:
            node, reader.atoms = read_expression(text.strip() or "{}")  # OpenAI sends a string.
        if isinstance(node, ast.Dict):
            return [], reader.entries(node)
        if isinstance(node, ast.List):
            return [reader.value(item) for item in node.elts], []
        if node is None or reader.value(node) == ["lit", None]:
            return [], []
        raise Fault('the arguments must be one JSON object, as in {"name": "value"}')


def read_call(text: str) -> JsonCall:
    tree, atoms = read_expression(text)
    call = JsonCall(atoms)
    _read_keys(tree, call)
    if not call.tool:
        raise Fault('this JSON names no tool; write a call as {"name": "tool", "arguments": {}}')
    return call


def _read_keys(tree: ast.expr, call: JsonCall) -> None:
    if not isinstance(tree, ast.Dict):
        raise Fault("this is not a JSON object; check the colons and commas")
    for key, value in zip(tree.keys, tree.values, strict=True):
        name, text = _text(key, call.atoms) or "", _text(value, call.atoms)
        if name in _WRAPPERS and isinstance(value, ast.Dict):
            _read_keys(value, call)
        elif name in _NAMES and text is not None and not call.tool:
            call.tool = text
        elif name in _ARGUMENTS and call.values is None:
            call.values = value
        elif name in _LABELS:
            label = _label(value, call.atoms)
            if label.isdecimal() and len(label) < 10:
                call.number = int(label)
            elif name == "label" or call.label is None:
                call.label = label
        elif name in _ORDER:
            nodes = value.elts if isinstance(value, ast.List) else [value]
            call.after += [x for node in nodes if (x := _label(node, call.atoms)) != "null"]
        elif name not in _REMARKS:
            raise Fault(
                f"the key {clip(name)!r} is not understood here; "
                'write a call as {"name": "tool", "arguments": {}}, or as a numbered line'
            )


def _text(node: ast.expr | None, atoms: list[str]) -> str | None:
    atom = atoms[int(node.id[1:])] if isinstance(node, ast.Name) else " "
    return read_string(atom) if atom[-1] in "\"'" else None


def _label(node: ast.expr, atoms: list[str]) -> str:
    if not isinstance(node, ast.Name):
        raise Fault("a step's label is a number or a string")
    return (_text(node, atoms) or atoms[int(node.id[1:])]).strip("$")
