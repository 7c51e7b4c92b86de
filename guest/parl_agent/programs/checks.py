"""The mistakes that a program's text shows, in any branch, before any of it has been run."""

import ast
import json
import re
from collections.abc import Mapping

from parl_agent.programs.call_table import CallTable
from parl_agent.programs.execution import PREDEFINED
from parl_agent.programs.reading import Reader
from parl_agent.programs.syntax import BUILT_INS, Mistake, dotted_name
from parl_agent.programs.tools import BadCall, Spec

_METHODS = {name for kind in (str, list, dict, set) for name in dir(kind)}
_CALL = re.compile(r"([^\W\d][\w.]*+)\(")
_STATEMENT = re.compile(r"\s*(?:\w+ = )?(?:await )?([^\W\d][\w.]*+)\(")
_WORD = re.compile(r"[^\W\d][\w.]*\w")


class Checker:
    def __init__(self, tools: Mapping[str, Spec]) -> None:
        self._tools = tools
        self._bound: dict[str, int] = {}  # In any scope, each with its first line.
        self._used: dict[str, int] = {}
        self._dotted: dict[str, str] = {}  # By its first name, something that is called.
        self._blocks: dict[str, int] = {}  # The first in which each tool, or `finish`, is used.
        self._literals: list[tuple[Spec, dict[str, object], int]] = []

    def add(self, statement: ast.stmt, block: int) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self._used.setdefault(node.id, node.lineno)
                self._check_block(node, block)
            elif isinstance(node, ast.Call):
                self._check_call(node)
            elif name := _name_bound_by(node):
                line = getattr(node, "lineno", statement.lineno)
                if name == "finish" or (name in self._tools and self._tools[name].op == "call"):
                    cause = f"{name} is a tool's name, so it can't be a variable's; rename this one"
                    raise Mistake(line, cause)
                self._bound.setdefault(name, line)

    def _check_block(self, node: ast.Name, block: int) -> None:
        """The blocks are run as one program, unless one may be a second try at it."""
        if (spec := self._tools.get(node.id)) is None and node.id != "finish":
            return
        is_repeat = self._blocks.setdefault(node.id, block) < block
        if self._blocks.get("finish", block) < block or (
            is_repeat and spec and spec.kind == "ordered"
        ):
            cause = "an earlier code block may be a draft of this one; write one block"
            raise Mistake(node.lineno, cause)

    def _check_call(self, node: ast.Call) -> None:
        name = dotted_name(node.func) or ""
        if (spec := self._tools.get(name)) is None or name in self._bound:
            self._dotted.setdefault(name.partition(".")[0], name)
            return
        keywords = {keyword.arg or "": keyword.value for keyword in node.keywords}
        if "" in keywords or any(isinstance(arg, ast.Starred) for arg in node.args):
            return
        try:
            bound = spec.bind(tuple(node.args), keywords)
        except BadCall as error:
            raise Mistake(node.lineno, str(error)) from None
        values = {k: arg.value for k, arg in bound.items() if isinstance(arg, ast.Constant)}
        plain = {k: value for k, value in values.items() if type(value) in (str, int, bool)}
        self._literals.append((spec, dict(plain), node.lineno))

    def close(self, reader: Reader, table: CallTable) -> None:
        """The text is whole."""
        known = {*self._bound, *BUILT_INS, *PREDEFINED, *self._tools, *json.loads(table.params)}
        for name, line in sorted(self._used.items(), key=lambda use: use[1]):
            start, _, method = name.partition(".")
            if name not in known and "*" not in known:
                whole = self._dotted.get(name, name)
                raise Mistake(line, f"there is no tool or variable named {whole}", whole)
            if method in _METHODS and start in self._bound:
                cause = f"{name} is a tool's name, so {start} can't be a variable's; rename it"
                raise Mistake(self._bound[start], cause)
        self._check_prose(reader)
        for spec, args, line in self._literals:
            table.check(spec, args, line)

    def _check_prose(self, reader: Reader) -> None:
        """No call may be lost unnoticed. Prose may speak of one that the program makes."""
        code = {text.strip() for _, text in reader.draft.lines}
        for line, text in reader.prose:
            names = _CALL.findall(text) if code else _WORD.findall(text)
            lost = [name for name in names if name not in self._used]
            if (statement := _STATEMENT.match(text)) and text.strip() not in code:
                lost.append(statement[1])
            for name in lost:
                if name in self._tools and self._tools[name].op == "call":
                    cause = f"{name} is outside the program; call it in the ```python block"
                    raise Mistake(line, cause)


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.keyword):
        return None
    names = (getattr(node, field, None) for field in ("id", "arg", "name", "rest"))
    return next((name for name in names if isinstance(name, str)), None)
