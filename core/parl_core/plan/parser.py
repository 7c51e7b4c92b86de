"""Turns the scanner's blocks into plan items, and keeps track of numbers, ids and the end."""

import ast
from collections.abc import Iterable, Mapping
from itertools import chain

from parl_core.model_text import call_markup
from parl_schemas.errors import suggest
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from . import lost_calls
from .binding import bind
from .expressions import ExpressionReader
from .fast_path import is_between_steps, read_lines
from .faults import TOO_DEEP, Blocked, Fault, clip
from .items import Expr, PlanDiscard, PlanEnd, PlanError, PlanItem, PlanNote, PlanStep
from .json_calls import read_call
from .output_checks import OutputCheck
from .prose import ENDINGS, tool_name
from .references import Scope
from .scanner import Scanner
from .schema_checks import json_type
from .state import Block, ParserState
from .syntax import StepShape, read_expression, read_step


def feed(
    state: ParserState, text: str, tools: Mapping[str, ToolSpec], limits: Limits
) -> list[PlanItem]:
    """Reads the next chunk of a plan, and returns the items that it completes."""
    items, at = ([], 0) if state.partial_text else read_lines(state, text, tools, limits)
    if at < len(text):
        scanner = Scanner(state, tools, limits)
        scanner.feed(text[at:])
        items += _items(scanner)
    return items


def close(
    state: ParserState,
    tools: Mapping[str, ToolSpec],
    limits: Limits,
    steps: Iterable[PlanStep] = (),
) -> list[PlanItem]:
    """Ends the stream: reads a last line that has no newline, or reports what was cut off.

    `steps` are the run's so far. A call that the text only mentions must be one of them.
    """
    last_line = state.partial_text
    items, at = read_lines(state, f"{last_line}\n", tools, limits) if last_line else ([], 0)
    if at:
        state.partial_text = ""
    elif last_line or not is_between_steps(state):
        scanner = Scanner(state, tools, limits)
        scanner.close()
        items = _items(scanner)
        if state.conditions and not state.conditions[-1].fault and not state.halted:
            cause = "no call follows this condition; add the call that it guards"
            items.append(PlanError(state.conditions[-1].line, cause))
        state.conditions = []
    if state.mentions or state.draft_line:
        last = [item for item in items if isinstance(item, PlanStep)]
        items += lost_calls.at_end(state, chain(steps, last))
    return items


def _items(scanner: Scanner) -> list[PlanItem]:
    state = scanner.state
    items: list[PlanItem] = []
    for found in scanner.found:
        if found is None:
            state.ended = True
        elif isinstance(found, PlanDiscard):
            lost_calls.before_discard(state, found)
            state.forget_steps()
            items.append(found)
        elif not isinstance(found, Block | PlanError):
            items += lost_calls.record(state, found)
        elif state.ended:
            items += lost_calls.after_end(state, found)
        elif isinstance(found, PlanError):
            items.append(found)
        elif found.kind == "condition":
            state.conditions.append(found)
            if found.fault:
                items.append(PlanError(found.line, found.fault))
        else:
            items += _StepReader(state, found, scanner.tools, scanner.limits).read()
    return items


class _StepReader:
    """Reads one step, in any spelling."""

    __slots__ = ("block", "max_bytes", "producer", "scope", "state")

    def __init__(
        self, state: ParserState, block: Block, tools: Mapping[str, ToolSpec], limits: Limits
    ) -> None:
        numbered = block.kind == "numbered"
        number = int(block.label) if numbered else state.free_number((state.last or 0) + 1)
        self.state = state
        self.block = block
        self.max_bytes = limits.max_step_bytes
        self.scope = Scope(state, tools, number)
        self.producer: str | None = None  # The step's tool, if bare names may refer to its output.

    def read(self) -> list[PlanItem]:
        """Returns the calls nested in the step and then the step, or else an error or a note."""
        state, block, scope = self.state, self.block, self.scope
        items: list[PlanItem]
        step_id = None
        try:
            if block.kind == "json":
                item = self._json()
            else:
                self._check()
                item = self._call() if block.kind in ("call", "markup") else self._line()
            if state.rules > 1 and (scope.numbers or scope.nested):
                OutputCheck(scope).check(item)
            for inner in scope.nested:
                inner.line = block.line
                if not inner.nested:
                    state.ids[inner.number] = inner.id
                    self._note_output(inner)
            items = [*scope.nested, item]
            state.next_id += len(scope.nested)
            if isinstance(item, PlanStep):
                step_id = item.id
                self._note_output(item)
                state.next_id += 1
        except Fault as fault:
            items = [PlanError(fault.line or block.line, str(fault))]
        except Blocked as source:
            text = f"step {scope.number} was not run, as {source} could not be read"
            items = [PlanNote(block.line, text)]
        except RecursionError:  # The caller's own stack was already deep.
            items = [PlanError(block.line, TOO_DEEP)]

        number = state.last = scope.number
        if (
            not state.inherited_steps or number not in state.ids
        ):  # A replan never replaces an earlier step.
            state.ids[number] = step_id
        state.conditions.clear()
        if self.producer:
            # Even after an error, so that a bare name never falls back to some other step.
            state.note_producer(self.producer, number)
        return items

    def _note_output(self, step: PlanStep) -> None:
        if self.scope.tools[step.tool].returns:
            outputs = self.state.outputs if step.loop is None else self.state.loop_outputs
            outputs[step.id] = step.tool

    def _check(self) -> None:
        state, number = self.state, self.scope.number
        if number in state.ids:
            advice = f"go on from {state.free_number(number)}" if state.inherited_steps else ""
            raise Fault(f"the number {number} is used twice; {advice or 'give each step its own'}")
        if self.block.fault:
            raise Fault(self.block.fault)

    def _line(self) -> PlanStep | PlanEnd:
        scope = self.scope
        shape, atoms = read_step("".join(self.block.parts))
        reader = ExpressionReader(scope, atoms, self.max_bytes)
        name = atoms[shape.tool]
        if shape.after:
            scope.after = _after(shape, reader)
        if name in ENDINGS:
            self._begin_end(name, reader, guarded=bool(shape.conditions or shape.loop))
            return self._end(name, *reader.arguments(shape.call))
        spec = self._tool(name, single=shape.loop is None)

        if shape.conditions or self.state.conditions:
            conditions = self._conditions()
            for node in shape.conditions:
                conditions.append(reader.condition(node))
                scope.condition = _all_of(conditions)
        if shape.loop is not None and shape.variable is not None:
            scope.loop = reader.value(shape.loop)
            if json_type(scope.loop) not in (None, "array"):
                raise Fault("for goes over a list; give it one, or a reference to one")
            scope.variable = atoms[shape.variable].removeprefix("$")
            if not scope.variable.isidentifier():
                raise Fault("for needs a name for the item, as in for $item in $1:")
        scope.effects = spec.profile.has_effects
        return self._step(spec, bind(spec, *reader.arguments(shape.call), scope))

    def _call(self) -> PlanStep:
        """Reads a call that is written in trace tokens, or in a model's own markup."""
        scope, block = self.scope, self.block
        name, text = (
            self._markup() if block.kind == "markup" else (block.label, "".join(block.parts))
        )
        spec = self._tool(name, single=True)
        self._conditions()
        tree, atoms = read_expression(text.strip() or "{}")
        if not isinstance(tree, ast.Dict):
            raise Fault('the arguments must be one JSON object, as in {"name": "value"}')
        scope.effects = spec.profile.has_effects
        named = ExpressionReader(scope, atoms, self.max_bytes).entries(tree)
        return self._step(spec, bind(spec, [], named, scope, implied=block.kind == "call"))

    def _markup(self) -> tuple[str, str]:
        markup = call_markup.MARKUPS[self.block.label]
        try:
            return call_markup.read(markup, "".join(self.block.parts), self.scope.tools.get)
        except call_markup.BadMarkup as error:
            raise Fault(str(error)) from None

    def _json(self) -> PlanStep | PlanEnd:
        scope, labels = self.scope, self.state.labels
        self._check()
        call = read_call("".join(self.block.parts))
        if call.number is not None:
            scope.number = call.number
            self._check()
        if call.label in labels:
            raise Fault(f"the label {clip(call.label)} is used twice; give each step its own")
        try:
            reader = ExpressionReader(scope, call.atoms, self.max_bytes)
            scope.labelled = True
            scope.after = tuple(dict.fromkeys(map(scope.labelled_step, call.after)))
            if call.tool in ENDINGS:
                self._begin_end(call.tool, reader, guarded=False)
                return self._end(call.tool, *call.arguments(reader))
            spec = self._tool(call.tool, single=True)
            self._conditions()
            scope.effects = spec.profile.has_effects
            return self._step(spec, bind(spec, *call.arguments(reader), scope))
        finally:
            if call.label is not None:
                labels[call.label] = (scope.number, tool_name(call.tool))

    def _step(self, spec: ToolSpec, args: dict[str, Expr]) -> PlanStep:
        scope, line = self.scope, self.block.line
        id, after = self.state.next_id + len(scope.nested), list(scope.after)
        return PlanStep(id, scope.number, line, spec.name, args, scope.condition, scope.loop, after)

    def _begin_end(self, name: str, reader: ExpressionReader, guarded: bool) -> None:
        if guarded or self.state.conditions:
            raise Fault(f"{name} always ends the plan; take away its condition or its for")
        self.state.ended = reader.in_finish = True

    def _end(self, name: str, positional: list[Expr], named: list[tuple[str, Expr]]) -> PlanEnd:
        values = positional + [expr for _, expr in named]
        if name == "join":
            # Models list the steps to wait for. That is harmless, as join waits for them all.
            if any(expr[0] != "ref" for expr in values):
                raise Fault("join takes no values; write join(), or finish(value) to answer")
            return PlanEnd(self.block.line)
        if len(values) != 1 or (named and named[0][0] not in ("value", "answer")):
            raise Fault("finish takes one value; put several in a list or a dict")
        return PlanEnd(self.block.line, values[0])

    def _tool(self, written: str, single: bool) -> ToolSpec:
        tools = self.scope.tools
        spec = tools.get(tool_name(written))
        if spec is None:
            name = clip(tool_name(written))
            known = [*tools, *ENDINGS] if self.block.kind not in ("call", "markup") else tools
            advice = suggest(name, known) or "; use one from the catalog"
            raise Fault(f"there is no tool named {name}{advice}")
        if single and spec.returns:
            self.producer = spec.name
        return spec

    def _conditions(self) -> list[Expr]:
        conditions = []
        for guard in self.state.conditions:
            if guard.fault:
                raise Blocked("its condition")
            try:
                tree, atoms = read_expression("".join(guard.parts))
                reader = ExpressionReader(self.scope, atoms, self.max_bytes, implied=True)
                conditions.append(reader.condition(tree))
                self.scope.condition = _all_of(conditions)
            except Fault as fault:
                raise Fault(f"in the condition, {fault}", guard.line) from None
        return conditions


def _all_of(conditions: list[Expr]) -> Expr:
    return ["and", *conditions] if len(conditions) > 1 else conditions[0]


def _after(shape: StepShape, reader: ExpressionReader) -> tuple[int, ...]:
    sources = [reader.value(node) for node in shape.after]
    if reader.scope.nested or any(source[0] != "ref" or source[2] for source in sources):
        raise Fault("after takes whole steps, as in after $1, $2")
    return tuple(dict.fromkeys(source[1] for source in sources))
