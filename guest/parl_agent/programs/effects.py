"""All that a piece of code may do, from its syntax alone. The look-ahead asks when it skips one."""

import ast
from collections.abc import Container, Iterable
from typing import Any

_STORING = "append appendleft extend extendleft insert add update setdefault write writelines"
_REMOVING = """
    pop popleft popitem remove discard clear sort reverse rotate subtract move_to_end
    difference_update intersection_update symmetric_difference_update
"""
MUTATING = frozenset(f"{_STORING} {_REMOVING}".split())

_OPAQUE = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.With)
_NEW_OBJECTS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant)
_JUMPS = {ast.Raise: "raise", ast.Assert: "raise", ast.Return: "return"}
_JUMPS |= {ast.Break: "break", ast.Continue: "continue", ast.Yield: "yield", ast.YieldFrom: "yield"}


class Effects(ast.NodeVisitor):
    def __init__(self, nodes: Iterable[ast.AST], tools: Container[str], absorbs: str = "") -> None:
        """The jump that it `absorbs` goes to the end of this code, and no further."""
        self.read: dict[str, None] = {}  # An ordered set of names, as are the next two.
        self.called: dict[str, None] = {}
        self.assigned: dict[str, None] = {}
        self.methods: set[str] = set()
        self.changed: dict[str, int] = {}  # By name: the deepest level of its value that changes.
        self.shared: dict[str, int] = {}  # The first level at which it gets other objects.
        self.jumps: set[str] = set()
        self.calls: list[ast.Call] = []  # In order. Those of a name, but for built-in helpers.
        self.inner: set[str] = set()  # The variables of its lambdas and comprehensions.
        self.reaches_out = False  # It has `global` or `nonlocal`.
        self.is_opaque = False  # It may do anything.
        self._aliases: set[str] = set()  # Names that it points at objects which exist already.
        self._tools = tools
        for node in nodes:
            self.visit(node)
        self.jumps.discard(absorbs)
        self.is_opaque |= not self.changed.keys().isdisjoint(self.inner | self._aliases)
        self.is_opaque |= not self.called.keys().isdisjoint(self.inner | self.assigned.keys())
        self.is_opaque |= any(self.changed.get(name) for name in self.assigned)

    def generic_visit(self, node: ast.AST) -> None:
        self.is_opaque |= isinstance(node, _OPAQUE)
        self.reaches_out |= isinstance(node, ast.Global | ast.Nonlocal)
        if type(node) in _JUMPS:
            self.jumps.add(_JUMPS[type(node)])
        if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            self._assign(node.name)
        elif isinstance(node, ast.MatchMapping) and node.rest:
            self._assign(node.rest)
        super().generic_visit(node)

    def _assign(self, name: str) -> None:
        self.assigned[name] = None
        self._aliases.add(name)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._assign(node.id)
        elif node.id in ("finish", "exit"):
            self.jumps.add("raise")
        elif not node.id.startswith("<"):
            self.read[node.id] = None

    def visit_arg(self, node: ast.arg) -> None:
        self.inner.add(node.arg)

    def visit_comprehension(self, node: ast.comprehension) -> None:
        self.inner.update(n.id for n in ast.walk(node.target) if isinstance(n, ast.Name))
        for part in (node.iter, *node.ifs):
            self.visit(part)

    def visit_For(self, node: ast.For | ast.While) -> None:
        outer = self.jumps & {"break", "continue"}
        for part in ast.iter_child_nodes(node):
            if part not in node.orelse:
                self.visit(part)
        self.jumps = self.jumps - {"break", "continue"} | outer
        for part in node.orelse:
            self.visit(part)

    visit_While = visit_For

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            if isinstance(target, ast.Name) and len(node.targets) == 1 and self._is_new(node.value):
                self.assigned[target.id] = None
            elif isinstance(target, ast.Subscript | ast.Attribute):
                self._change_part(target, node.value)
            else:
                self.visit(target)

    def _is_new(self, value: ast.expr) -> bool:
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
            is_awaited = value.func.id == "<await>"
            return self._is_new(value.args[0]) if is_awaited else value.func.id in self._tools
        return isinstance(value, _NEW_OBJECTS)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        if isinstance(node.target, ast.Name):
            self.read[node.target.id] = None
        else:
            self._change_part(node.target, ast.Constant(None))
        self._change(node.target, node.value)

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load):
            self.generic_visit(node)
        else:
            self._change_part(node, node)

    visit_Attribute = visit_Subscript

    def _change_part(self, target: ast.Subscript | ast.Attribute, stored: ast.expr) -> None:
        self.generic_visit(target)
        self._change(target.value, stored)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        if isinstance(callee := node.func, ast.Attribute):
            self.methods.add(callee.attr)
            if callee.attr in MUTATING:
                self._change(callee.value, node.args[-1] if node.args else node)
        elif not isinstance(callee, ast.Name):
            self.is_opaque = True
        elif not callee.id.startswith("<"):
            self.called[callee.id] = None
            self.calls.append(node)

    def _change(self, target: Any, stored: ast.expr) -> None:
        """`target` is changed in place, and may come to hold `stored`."""
        level = 0
        while not isinstance(target, ast.Name):
            level += 1
            if isinstance(target, ast.Subscript | ast.Attribute):
                target = target.value
            elif getattr(getattr(target, "func", None), "attr", "") in ("get", "setdefault"):
                self.is_opaque |= not all(map(_holds_nothing, target.args[1:]))
                target = target.func.value
            else:
                self.is_opaque = True
                return
        self.changed[target.id] = max(self.changed.get(target.id, 0), level)
        if not _holds_nothing(stored):
            self.shared[target.id] = min(self.shared.get(target.id, level + 1), level + 1)


def _holds_nothing(value: ast.expr) -> bool:
    """Whether the value has no mutable object that exists already."""
    if isinstance(value, ast.List | ast.Dict):
        return not (value.elts if isinstance(value, ast.List) else value.keys)
    if isinstance(value, ast.BinOp):  # Such as a count plus one.
        return isinstance(value.op, ast.Add) and isinstance(value.right, ast.Constant)
    return isinstance(value, ast.Constant | ast.JoinedStr)
