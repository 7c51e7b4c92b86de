"""The mistakes that a program's text shows, in any branch, before any of it has been run."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from parl_agent import wire
from parl_agent.programs.call_table import CallTable
from parl_agent.programs.execution import PREDEFINED
from parl_agent.programs.reading import Reader
from parl_agent.programs.syntax import BUILT_INS, Mistake, dotted_name
from parl_agent.programs.tools import BadCall, Spec

_METHODS = {name for kind in (str, list, dict, set) for name in dir(kind)}
_NAME = r"[^\W\d][\w.]*+"
_CALL = re.compile(rf"({_NAME})\((\))?")
_STATEMENT = re.compile(rf"\s*(?:\w+ = )?(?:await )?({_NAME})\(.*[(),]\s*")
_MARKUP = re.compile(rf"""(?:"(?:name|tool)"\s*:\s*"|function=|name=")({_NAME})""")
_WORD = re.compile(r"[^\W\d][\w.]*\w")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.alias)


class Checker:
    def __init__(self, tools: Mapping[str, Spec]) -> None:
        self._tools = tools
        self._bound: dict[str, int] = {}  # In any scope, each with its first line.
        self._used: dict[str, int] = {}
        self._passed: set[str] = set()  # Names that are used other than by calling them.
        self._dotted: dict[str, str] = {}  # By its first name, something that is called.
        self._functions: dict[str, bool] = {}  # The program's own: whether each may write.
        self._blocks: dict[str, int] = {}  # The first in which each name is used.
        self._literals: list[tuple[Spec, dict[str, object], int]] = []

    def add(self, statement: ast.stmt, block: int) -> None:
        # A parent comes before its children. A class's members hide no tool from its methods.
        callees, members = set[ast.AST](), set[ast.AST]()
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self._used.setdefault(node.id, node.lineno)
                if node not in callees:
                    self._passed.add(node.id)
                self._check_block(node, block)
            elif isinstance(node, ast.Call):
                callees.add(node.func)
                self._check_call(node)
            elif name := _name_bound_by(node):
                self._bind(name, node, getattr(node, "lineno", statement.lineno), node in members)
            for member in node.body if isinstance(node, ast.ClassDef) else ():
                members |= {
                    member,
                    *getattr(member, "targets", [getattr(member, "target", member)]),
                }

    def _bind(self, name: str, node: ast.AST, line: int, is_member: bool) -> None:
        if not self._is_tool(name) and name != "finish":
            self._bound.setdefault(name, line)
            if isinstance(node, ast.FunctionDef):
                names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
                self._functions[name] = any(map(self._may_write, names))
        elif isinstance(node, _DEFINITIONS) and not is_member:
            raise Mistake(line, f"{name} is a tool that exists already; don't define or import it")
        elif not is_member:
            raise Mistake(line, f"{name} is a tool's name, so it can't be a variable's; rename it")

    def _is_tool(self, name: str) -> bool:
        return name in self._tools and self._tools[name].op == "call"

    def _may_write(self, name: str) -> bool:
        is_write = self._is_tool(name) and self._tools[name].kind == "ordered"
        return is_write or self._functions.get(name, False)

    def _check_block(self, node: ast.Name, block: int) -> None:
        """The blocks are run as one program, unless one may be a second try at it."""
        name = node.id
        if name in self._tools or name in self._functions or name == "finish":
            is_repeat = self._blocks.setdefault(name, block) < block and self._may_write(name)
            if is_repeat or self._blocks.get("finish", block) < block:
                cause = "an earlier code block may be a draft of this one; write one block"
                raise Mistake(node.lineno, cause)

    def _check_call(self, node: ast.Call) -> None:
        name = dotted_name(node.func) or ""
        if name == "finish" and len(node.args) + len(node.keywords) > 1:
            raise Mistake(node.lineno, "finish takes one value; put several in a list or a dict")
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
        literals = {}
        for key, argument in bound.items():
            with suppress(TypeError, ValueError):
                literals[key] = json.loads(wire.dump(ast.literal_eval(argument)))
        self._literals.append((spec, literals, node.lineno))

    def close(self, reader: Reader, table: CallTable) -> None:
        """The text is whole."""
        known = {*self._bound, *BUILT_INS, *PREDEFINED, *self._tools, *json.loads(table.params)}
        for name, line in sorted(self._used.items(), key=lambda use: use[1]):
            start, _, rest = name.partition(".")
            if name not in known and "*" not in known:
                whole = self._dotted.get(name, name)
                raise Mistake(line, f"there is no tool or variable named {whole}", whole)
            may_be_its_own = rest in _METHODS or name in self._passed  # A method, or a field.
            if rest and may_be_its_own and start in self._bound and self._is_tool(name):
                cause = f"{name} is a tool's name, so {start} can't be a variable's; rename it"
                raise Mistake(self._bound[start], cause)
        code = {text.strip() for _, text in reader.draft.lines}
        has_calls = any(map(self._is_tool, self._used))
        for line, text in (*reader.prose, *(() if has_calls else reader.draft.lines)):
            if lost := next(self._calls_in_prose(text, code, line in reader.unlabelled), None):
                raise Mistake(
                    line, f"{lost} is outside the program; call it in the ```python block"
                )
        for spec, args, line in self._literals:
            table.check(spec, args, line)

    def _calls_in_prose(self, text: str, code: set[str], is_fenced: bool) -> Iterator[str]:
        """No call may be lost unnoticed. Prose may speak of one that the program makes."""
        yield from filter(self._is_tool, _MARKUP.findall(text))
        if text.strip() in code:
            return
        if (statement := _STATEMENT.fullmatch(text)) and self._is_tool(statement[1]):
            yield statement[1]
        yield from filter(self._is_tool, () if code else _WORD.findall(text))
        for name, is_bare in _CALL.findall(text):
            if is_fenced and (self._is_tool(name) or name in (*self._functions, "finish")):
                yield name
            elif self._is_tool(name) and name not in self._used:
                yield from [] if is_bare and self._tools[name].required else [name]


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.keyword):
        return None
    names = (getattr(node, field, None) for field in ("id", "arg", "name", "rest"))
    return next((name for name in names if isinstance(name, str)), None)
