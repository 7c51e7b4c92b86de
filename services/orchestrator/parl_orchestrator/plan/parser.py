"""Turns the scanner's blocks into plan items, and keeps track of numbers, ids and the end."""

import ast
from collections.abc import Mapping

from parl_schemas.errors import suggest
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from .binding import bind
from .expressions import Reader
from .faults import TOO_DEEP, Blocked, Fault, clip
from .model import Expr, PlanEnd, PlanError, PlanItem, PlanNote, PlanStep
from .prose import ENDINGS, tool_name
from .references import Scope
from .scanner import LONE_THINK_END, Scanner
from .schema import json_type
from .state import Block, ParserState
from .syntax import StepShape, read_expression, read_step


def feed(
    state: ParserState, text: str, tools: Mapping[str, ToolSpec], limits: Limits
) -> list[PlanItem]:
    """Reads the next chunk of a plan, and returns the items that it completes."""
    scanner = Scanner(state, tools, limits)
    scanner.feed(text)
    return _items(scanner)


def close(state: ParserState, tools: Mapping[str, ToolSpec], limits: Limits) -> list[PlanItem]:
    """Ends the stream: reads a last line that has no newline, or reports what was cut off."""
    scanner = Scanner(state, tools, limits)
    scanner.close()
    items = _items(scanner)
    if state.guards and not state.guards[-1].fault and not state.halted:
        cause = "no call follows this condition; add the call that it guards"
        items.append(PlanError(state.guards[-1].line, cause))
    state.guards = []
    return items


def _items(scanner: Scanner) -> list[PlanItem]:
    state = scanner.state
    items: list[PlanItem] = []
    for found in scanner.found:
        if found is None:
            state.ended = True
        elif isinstance(found, PlanError):
            if state.ended and found.cause != LONE_THINK_END:
                items.append(PlanNote(found.line, "text after the end of the plan was not run"))
            else:
                items.append(found)
        elif state.ended:
            if found.kind != "condition":
                items.append(PlanNote(found.line, "a step after the end of the plan was not run"))
        elif found.kind == "condition":
            state.guards.append(found)
            if found.fault:
                items.append(PlanError(found.line, found.fault))
        else:
            items.append(_Step(state, found, scanner.tools, scanner.limits).read())
    return items


class _Step:
    """Reads one numbered step or trace-token call."""

    __slots__ = ("block", "limits", "producer", "scope", "state")

    def __init__(
        self, state: ParserState, block: Block, tools: Mapping[str, ToolSpec], limits: Limits
    ) -> None:
        if block.kind == "numbered":
            number = int(block.label)
        else:
            number = (state.last or 0) + 1
            while number in state.ids:
                number += 1
        self.state = state
        self.block = block
        self.limits = limits
        self.scope = Scope(state, tools, number)
        self.producer: str | None = None  # The tool, if its output schema describes this step.

    def read(self) -> PlanItem:
        state, block, number = self.state, self.block, self.scope.number
        item: PlanItem
        step_id = None
        try:
            if number in state.ids:
                raise Fault(f"the number {number} is used twice; give each step its own")
            item = self._numbered() if block.kind == "numbered" else self._call()
            if isinstance(item, PlanStep):
                step_id = item.id
                state.next_id += 1
        except Fault as fault:
            item = PlanError(fault.line or block.line, str(fault))
        except Blocked as source:
            item = PlanNote(block.line, f"step {number} was not run, as {source} could not be read")
        except RecursionError:  # The caller's own stack was already deep.
            item = PlanError(block.line, TOO_DEEP)

        state.ids[number] = step_id
        state.last = number
        state.guards.clear()
        if self.producer:
            # Even after an error, so that a bare name never falls back to some other step.
            previous = state.producers.get(self.producer, [])[-1:]
            state.producers[self.producer] = [*previous, (len(state.ids), number)]
        return item

    def _numbered(self) -> PlanStep | PlanEnd:
        scope, block = self.scope, self.block
        if block.fault:
            raise Fault(block.fault)
        shape, atoms = read_step("".join(block.parts))
        reader = Reader(scope, atoms, self.limits.max_step_bytes)
        name = atoms[shape.tool]
        if name in ENDINGS:
            return self._end(name, shape, reader)
        spec = self._tool(name, single=shape.loop is None)

        conditions = self._guards() if self.state.guards else []
        for node in shape.conditions:
            conditions.append(reader.condition(node))
        loop = None
        if shape.loop is not None and shape.variable is not None:
            loop = reader.value(shape.loop)
            if json_type(loop) not in (None, "array"):
                raise Fault("for goes over a list; give it one, or a reference to one")
            scope.variable = atoms[shape.variable].removeprefix("$")
            if not scope.variable.isidentifier():
                raise Fault("for needs a name for the item, as in for $item in $1:")
        after = _after(shape, reader) if shape.after else []
        scope.effects = spec.profile.has_effects
        args = bind(spec, *reader.arguments(shape.call))
        condition = _all_of(conditions)
        return PlanStep(
            self.state.next_id, scope.number, block.line, spec.name, args, condition, loop, after
        )

    def _call(self) -> PlanStep:
        scope, block = self.scope, self.block
        if block.fault:
            raise Fault(block.fault)
        spec = self._tool(block.label, single=True)
        condition = _all_of(self._guards())
        tree, atoms = read_expression("".join(block.parts).strip() or "{}")
        if not isinstance(tree, ast.Dict):
            raise Fault('the arguments must be one JSON object, as in {"name": "value"}')
        scope.effects = spec.profile.has_effects
        named = Reader(scope, atoms, self.limits.max_step_bytes).entries(tree)
        args = bind(spec, [], named, implied_from=scope)
        return PlanStep(self.state.next_id, scope.number, block.line, spec.name, args, condition)

    def _end(self, name: str, shape: StepShape, reader: Reader) -> PlanEnd:
        if shape.conditions or shape.loop or self.state.guards:
            raise Fault(f"{name} always ends the plan; take away its condition or its for")
        self.state.ended = True
        _after(shape, reader)
        positional, named = reader.arguments(shape.call)
        values = positional + [expr for _, expr in named]
        if name == "join":
            # Models list the steps to wait for. That is harmless, as join waits for them all.
            if any(expr[0] != "ref" for expr in values):
                raise Fault("join takes no values; write join(), or finish(value) to answer")
            return PlanEnd(self.block.line)
        if len(values) != 1 or (named and named[0][0] != "value"):
            raise Fault("finish takes one value; put several in a list or a dict")
        return PlanEnd(self.block.line, values[0])

    def _tool(self, written: str, single: bool) -> ToolSpec:
        tools = self.scope.tools
        spec = tools.get(tool_name(written))
        if spec is None:
            name = clip(tool_name(written))
            known = [*tools, *ENDINGS] if self.block.kind == "numbered" else tools
            advice = suggest(name, known) or "; use one from the catalog"
            raise Fault(f"there is no tool named {name}{advice}")
        if single and spec.returns:
            self.producer = spec.name
        return spec

    def _guards(self) -> list[Expr]:
        conditions = []
        for guard in self.state.guards:
            if guard.fault:
                raise Blocked("its condition")
            try:
                tree, atoms = read_expression("".join(guard.parts))
                reader = Reader(self.scope, atoms, self.limits.max_step_bytes, implied=True)
                conditions.append(reader.condition(tree))
            except Fault as fault:
                raise Fault(f"in the condition, {fault}", guard.line) from None
        return conditions


def _all_of(conditions: list[Expr]) -> Expr | None:
    if len(conditions) > 1:
        return ["and", *conditions]
    return conditions[0] if conditions else None


def _after(shape: StepShape, reader: Reader) -> list[int]:
    sources = [reader.value(node) for node in shape.after]
    if any(source[0] != "ref" or source[2] for source in sources):
        raise Fault("after takes whole steps, as in after $1, $2")
    return list(dict.fromkeys(source[1] for source in sources))
