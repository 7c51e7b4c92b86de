"""Splits a block into atoms and the punctuation between them, and has `ast` parse the punctuation.

Atoms are strings, numbers, references and names. Each is replaced with a placeholder, `_` and its
index, so `ast` never meets what Python would refuse or alter: `$1`, `from=`, `sea-tide`, a NUL or a
JSON escape. What is left is the step's skeleton. Plans use few, so their trees are cached.
"""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .faults import TOO_DEEP, Fault

# `\w` leaves out the combining marks that accents and Hebrew, Arabic, Indic and Thai words need.
_LETTER = r"\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0eff"
FIELD = rf"[^\W\d][{_LETTER}]*+"
NAME = rf"[^\W\d][{_LETTER}.\-]*+(?:\\_[{_LETTER}.\-]*+)*"
PATH = rf"""(?:\.{FIELD}|\[(?:-?[0-9]{{1,18}}|"[^"\\\n]*+"|'[^'\\\n]*+')\])*"""
STRING = "(?:{})".format(
    "|".join(
        [rf"{q * 3}[^{q}\\]*+(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*+)*{q * 3}" for q in "\"'"]
        + [rf"{q}[^{q}\\]*+(?:\\.[^{q}\\]*+)*{q}" for q in "\"'"]
    )
)

_PREFIXED = rf"(?:(?<!\w)[rRuUbBfF]{{1,2}})?{STRING}"
_KEYWORD = r"""(?:if|for|in|is|not|and|or)(?![\w.\-\\]|\s*+=)|after(?:\$|\s++[$"'0-9])"""
_ATOM = re.compile(
    # The first two only save time: punctuation is passed over, and a small integer taken, at once.
    rf"(?![ ,()\[\]=])([0-9]++(?=[,)\]])|\$(?:\{{[^{{}}$]*+\}}|[{_LETTER}]++){PATH}"
    rf"|{_PREFIXED}(?:\s*+{_PREFIXED})*"
    rf"|(?<!\w)(?!{_KEYWORD}){NAME}{PATH}"
    # A date is one atom, to be refused, or it would be worked out as a subtraction.
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}|\.?[0-9][\w.]*+(?:(?<=[eE])[+-][0-9]++)?)",
    re.DOTALL,
)
_UNEXPECTED = re.compile(r"[^\s\w()\[\]{},:=<>!+\-*/%.]|(?<![)\]])\.", re.ASCII)
_STRUCTURE = re.compile(r"[()\[\]{}:]")
_LOOP = re.compile(r"for _([0-9]+) in\b(.*)")
_ASSIGNMENT = re.compile(r"[^(]*?(?<![<>=!])=(?![<>=])")
_CACHED_SIZE = 400

_STEP_FORM = "write [if CONDITION:] [for $item in LIST:] tool(arguments) [after $N]"


@dataclass(frozen=True, slots=True)
class StepShape:
    """The trees of a numbered step. They are shared through the cache, so nothing changes them."""

    tool: int  # An index into the step's atoms. So is `variable`.
    call: ast.Call
    conditions: tuple[ast.expr, ...]
    variable: int | None
    loop: ast.expr | None
    after: tuple[ast.expr, ...]


def read_step(text: str) -> tuple[StepShape, list[str]]:
    """A numbered step's shape and its atoms."""
    return _read(text, _step)


def read_expression(text: str) -> tuple[ast.expr, list[str]]:
    """The tree and the atoms of a condition, or of a trace-token call's arguments."""
    return _read(text, _expression)


def _read(text: str, cached_parse: Any) -> tuple[Any, list[str]]:
    pieces = _ATOM.split(text)
    skeleton = tuple(pieces[::2])
    is_small = len(text) <= _CACHED_SIZE or len(" ".join(skeleton)) <= _CACHED_SIZE
    return (cached_parse if is_small else cached_parse.__wrapped__)(skeleton), pieces[1::2]


@lru_cache(maxsize=512)
def _step(skeleton: tuple[str, ...]) -> StepShape:
    # Markdown and a sentence's punctuation may follow the call.
    source = _source((*skeleton[:-1], skeleton[-1].rstrip(" \t\r\n`*;,.")))
    *headers, body = _clauses(source)
    conditions = []
    variable = loop = None
    for header in headers:
        if loop is not None:
            raise Fault("only a call may follow a for; put an if before it, as in if ...: for ...:")
        if header.startswith("if"):
            conditions.append(_parse(header[2:]))
        elif match := _LOOP.fullmatch(header):
            variable, loop = int(match[1]), _parse(match[2])
        else:
            raise Fault(f"the text before the colon can't be read; {_STEP_FORM}")
    body, ordered, sources = body.partition("after")
    if body.startswith(("if", "for")):
        raise Fault(f"a colon is missing; {_STEP_FORM}")
    if ")" in body and not body.rstrip().endswith(")"):
        raise Fault("there is text after the call; write one call a line, and remarks after a #")
    call = _parse(body) if "(" in body else None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise Fault(f"a step is exactly one call; {_STEP_FORM}")
    after: tuple[ast.expr, ...] = ()
    if ordered:
        listed = _parse(sources)
        after = tuple(listed.elts) if isinstance(listed, ast.Tuple) else (listed,)
    return StepShape(int(call.func.id[1:]), call, tuple(conditions), variable, loop, after)


@lru_cache(maxsize=512)
def _expression(skeleton: tuple[str, ...]) -> ast.expr:
    return _parse(_source(skeleton))


def _source(skeleton: tuple[str, ...]) -> str:
    numbered = (
        "".join([f"{text} _{index} " for index, text in enumerate(skeleton[:-1])]) + skeleton[-1]
    )
    source = " ".join(numbered.replace("`", " ").split())
    if unexpected := _UNEXPECTED.search(source):
        raise Fault(f"{unexpected[0]!r} is out of place; text belongs in straight quotes")
    return source


def _clauses(source: str) -> list[str]:
    """The source, split at the colons that are outside all brackets."""
    clauses = []
    depth = start = 0
    for match in _STRUCTURE.finditer(source):
        if match[0] != ":":
            depth += 1 if match[0] in "([{" else -1
        elif not depth:
            clauses.append(source[start : match.start()].strip())
            start = match.end()
    return [*clauses, source[start:].strip()]


def _parse(source: str) -> ast.expr:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except SyntaxError as error:
        # Python's own words vary by version, and would quote the placeholders.
        if error.msg.startswith("positional argument follows"):
            raise Fault("a positional argument follows a named one; name it too") from None
        if _ASSIGNMENT.match(source):
            raise Fault("a single = compares nothing; write == in a condition") from None
        raise Fault("the syntax is wrong; check the commas, quotes and brackets") from None
    except (RecursionError, MemoryError):  # How the parser reports a very long chain of operators.
        raise Fault(TOO_DEEP) from None
