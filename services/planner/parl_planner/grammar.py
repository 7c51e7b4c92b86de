"""A plan's grammar in GBNF, which llama.cpp and vLLM can hold a model to.

It only helps the model: the parser and the executor check every plan as if there were none.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from parl_schemas.plan_text import as_json, keyword, literal
from parl_schemas.tools import ToolSpec, follow_ref

_COUNTED_LINES = 24  # This many lines must be numbered in order. Later ones take any number.
_MAX_DEPTH = 6
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")

# llama.cpp can't read an underscore in a rule's name, and then ignores the whole grammar.
_COMMON = r"""
think ::= "<think>" ([^<] | "<" [^/])* "</think>" "\n"*
string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" hex hex hex hex))* "\""
hex ::= [0-9a-fA-F]
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (any (", " any)*)? "]"
object ::= "{" (string ": " any (", " string ": " any)*)? "}"
any ::= string | number | boolean | null | array | object | source
count ::= [1-9] [0-9]? [0-9]? [0-9]? [0-9]?
field ::= [a-zA-Z_] [a-zA-Z0-9_]*
path ::= ("." field | "[" integer "]")*
test ::= "not "? operand (" " ("==" | "!=" | "<" | "<=" | ">" | ">=" | "in" | "not in") " " right)?
right ::= operand | string | number | boolean | null | array
condition ::= test ((" and " | " or ") test)*
operand ::= ref | "len(" ref ")"
"""
_NUMBERED = r"""
ref ::= "$" (count | "item") path
source ::= ref | "optional($" count path ", " any ")"
step ::= ("if " condition ": ")? ("for $item in " (ref | array) ": ")? call after? "\n"
after ::= " after $" count (", $" count)*
end ::= "join()" | "finish(" any ")"
more ::= count ". " (step more | end)
"""
_TRACE = r"""
root ::= think? (step ("\n" step)*)?
ref ::= "$" count path | field
source ::= "\"$" count path "\""
step ::= ("[CONDITION:" condition "] ")? "[TOOL_START:" call " [TOOL_END]"
"""


class Grammar:
    def __init__(self, tools: Iterable[ToolSpec]) -> None:
        self._tools = list(tools)

    def numbered(self, first: int) -> str:
        numbers = range(first, first + _COUNTED_LINES)
        nexts = [*(f"line-{number}" for number in numbers[1:]), "more"]
        lines = [
            f'line-{number} ::= "{number}. " (step {after} | end)\n'
            for number, after in zip(numbers, nexts, strict=True)
        ]
        return f"root ::= think? line-{first}\n{''.join(lines)}{self._numbered_calls}"

    @cached_property
    def _numbered_calls(self) -> str:
        rules, calls = _Rules(), []
        for spec in self._tools:
            args = rules.members(spec.parameters, spec.parameters, 0, keywords=True)
            calls.append(f'{_text(spec.name + "(")} {args} ")"')
        return rules.with_calls(calls, _NUMBERED)

    @cached_property
    def trace(self) -> str:
        rules = _Rules()
        calls = [
            f"{_text(spec.name + '] ')} {rules.object(spec.parameters, spec.parameters, 0)}"
            for spec in self._tools
        ]
        return rules.with_calls(calls, _TRACE)


class _Rules:
    """Builds GBNF rules for values from their JSON Schemas. Equal rules share a name."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def with_calls(self, calls: list[str], spelling: str) -> str:
        made = "".join(f"{name} ::= {body}\n" for body, name in self._names.items())
        return f"{spelling.lstrip()}call ::= {' | '.join(calls)}\n{made}{_COMMON.lstrip()}"

    def _name(self, body: str) -> str:
        return self._names.setdefault(body, f"r{len(self._names)}")

    def value(self, schema: Any, root: dict[str, Any], depth: int) -> str:
        choices = self._choices(schema, root, depth)
        return "any" if "any" in choices else self._name(" | ".join([*choices, "source"]))

    def _choices(self, schema: Any, root: dict[str, Any], depth: int) -> list[str]:
        """The alternatives for a value. A schema that is not understood allows any value."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return ["any"]
        if "$ref" in schema:
            return self._choices(follow_ref(schema["$ref"], root), root, depth + 1)
        if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return [_text(literal(value)) for value in values]
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return [rule for option in options for rule in self._choices(option, root, depth + 1)]
        declared, choices = schema.get("type"), []
        for kind in declared if isinstance(declared, list) else [declared]:
            if kind == "array" and "prefixItems" not in schema:
                item = self.value(schema.get("items"), root, depth + 1)
                choices.append(f'"[" ({item} (", " {item})*)? "]"')
            elif kind == "object" and schema.get("properties"):
                choices.append(self.object(schema, root, depth))
            else:
                choices.append(kind if kind in _TYPES else "any")
        return choices

    def object(self, schema: dict[str, Any], root: dict[str, Any], depth: int) -> str:
        return f'"{{" {self.members(schema, root, depth, keywords=False)} "}}"'

    def members(
        self, schema: dict[str, Any], root: dict[str, Any], depth: int, keywords: bool
    ) -> str:
        """The rule for an object's members, in the schema's order, each optional one skippable."""
        first = rest = '""'  # The rule for the remaining members: without, and with, a comma.
        if schema.get("additionalProperties") or schema.get("patternProperties"):
            other = 'field "=" any' if keywords else 'string ": " any'
            rest = self._name(f'(", " {other})*')
            first = self._name(f"({other} {rest})?")
        for name, field in reversed(schema.get("properties", {}).items()):
            label = f"{keyword(name)}=" if keywords else f"{as_json(name)}: "
            member = f"{_text(label)} {self.value(field, root, depth + 1)}"
            if name in schema.get("required", ()):
                first = self._name(f"{member} {rest}")
                rest = self._name(f'", " {first}')
            else:
                first = self._name(f"{member} {rest} | {first}")
                rest = self._name(f'(", " {member})? {rest}')
        return first


def _text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
