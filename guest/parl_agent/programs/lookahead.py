"""An execution that does not wait: it starts each read whose arguments are known, and goes on.

It makes no write, and starts no read after the first write that it comes to or skips. From there
it only looks for errors. Nothing that it works out reaches the real run but the reads' results.
"""

import ast
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from parl_agent import system, wire
from parl_agent.programs import pending
from parl_agent.programs.call_table import Call, CallTable
from parl_agent.programs.effects import Effects
from parl_agent.programs.execution import Abandoned, Execution, Tool, current_line
from parl_agent.programs.guarding import Guarder
from parl_agent.programs.pending import Pending, Unknown, is_unknown
from parl_agent.programs.skipping import Scope, Skipper, values_seen_by
from parl_agent.programs.syntax import FILE
from parl_agent.programs.tools import Record, Spec

# Work is counted in passes of a loop, since a guest has no clock.
MAX_WORK = 40_000  # In one look-ahead, which shares a turn's time limit.
CALL_WORK, _SKIP_WORK = 8, 20
_BYTES_A_WORK = 200
_MAX_OPEN_READS = 1000
_JSON = (Record, list, str, int, float, bool, type(None))


class Guarded(NamedTuple):
    code: CodeType
    region: int


class _Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class Lookahead(Execution):
    def __init__(
        self, table: CallTable, start: system.Start, guarder: Guarder, checks_arguments: bool
    ) -> None:
        super().__init__(table, start, _Discard())
        self.work = 0
        self._guarder = guarder
        self._checks_arguments = checks_arguments
        self._is_past_write = False
        self._handlers = 0  # The `try` blocks that the program is in.
        self._effects: dict[int, Effects] = {}
        self._skipper = Skipper(self, guarder, self._pass_write, self._tick)
        self.builtins |= _HELPERS
        self.builtins |= {
            "<tick>": self._tick,
            "<give up>": self.abandon,
            "<skip>": self._skip,
            "<guard>": self._guard,
            "<collect>": self._collect,
            "<attempt>": self._attempt,
            "<give up if unknown>": self._give_up_if_unknown,
        }

    def run(self, statements: list[Guarded]) -> Exception | None:
        """Gives a mistake at which the real run is sure to fail, if it gets there."""
        try:
            self.enter(self._run, iter(statements))
        except BaseException as error:
            if not self.is_abandoned and _is_mistake(error) and isinstance(error, Exception):
                return error
        self.is_abandoned = True  # Its generators may yet be closed.
        return None

    def _run(self, statements: Iterator[Guarded]) -> None:
        with suppress(Unknown):
            for statement in statements:
                self._tick()
                exec(statement.code, self.globals)
        for statement in statements:  # The program may have ended before these.
            effects = self._effects_of(statement.region)
            values = {name: self.globals[name] for name in effects.read if name in self.globals}
            self._speculate(effects, values)
            self._skipper.allow_for_calls(effects, values)
            if effects.changed:
                return
            self.globals |= {name: Pending() for name in effects.assigned}

    def call(self, spec: Spec, bound: dict[str, Any]) -> Any:
        self._tick(CALL_WORK)
        request = _request(spec, bound)
        if request is not None and not self._is_past_write:
            call = self.next_call(spec, request)
            if call.has_ended:
                self._tick(len(call.output) // _BYTES_A_WORK)
                return self.result_of(call)
            if spec.kind != "ordered":
                self._start_read(call)
        self._is_past_write |= spec.kind == "ordered"
        if self._is_past_write and self._checks_arguments and not self._handlers:
            self._tick(CALL_WORK * 4)  # For the host's work.
            self.table.check(spec, bound if request else _known_arguments(bound), current_line())
        return pending.result()

    def _pass_write(self) -> None:
        self._is_past_write = True

    def _start_read(self, call: Call) -> None:
        if len(self.table.open) >= _MAX_OPEN_READS:
            self.abandon()
        if not call.id:
            self.table.send(call)

    def _tick(self, work: int = 1) -> bool:
        self.work += work
        if self.work > MAX_WORK or self.is_abandoned:
            self.abandon()
        return True

    def _effects_of(self, region: int) -> Effects:
        self._tick(_SKIP_WORK)
        if region not in self._effects:
            nodes, absorbs = self._guarder.regions[region]
            self._effects[region] = Effects(nodes, self._guarder.tools, absorbs)
        return self._effects[region]

    def _skip(self, region: int) -> Pending:
        """The guard of a statement or a body, which has just raised."""
        if not is_unknown(error := sys.exception()) or error is None:
            raise
        error.__traceback__ = error.__context__ = None  # Its frames refer to the program's values.
        effects, scope = self._effects_of(region), Scope(sys._getframe(1))
        self._allow_for(effects, scope.values(effects.read), can_skip=not effects.jumps)
        self._skipper.allow_for_changes(effects, scope)
        return Pending()

    def _guard(self, expression: Callable[[], Any], region: int) -> Any:
        try:
            return expression()
        except (Unknown, TypeError) as error:
            if not is_unknown(error):
                raise
        self._skip_expression(expression, region)
        return Pending()

    def _skip_expression(self, expression: Callable[..., Any], region: int) -> None:
        effects = self._effects_of(region)
        can_skip = not (effects.jumps or effects.changed)
        self._allow_for(effects, values_seen_by(expression, effects.read), can_skip)

    def _allow_for(self, effects: Effects, values: dict[str, Any], can_skip: bool) -> None:
        self._speculate(effects, values)
        if not can_skip:
            raise Unknown
        self._skipper.allow_for_calls(effects, values)

    def _collect(self, items: Callable[..., list[Any]], kind: type, region: int) -> Any:
        has_gaps = False

        def or_none(value: Any) -> Any:
            nonlocal has_gaps
            if type(value) is not Pending:
                return value
            if not has_gaps:
                self._skip_expression(items, region)
            has_gaps = True
            return ()

        found = items(or_none)
        return Pending(1) if has_gaps else kind(found)

    @contextmanager
    def _attempt(self, handled: bool) -> Iterator[None]:
        """Code that makes or uses a pending value may fail, so what follows it is not known."""
        count = Pending.count
        self._handlers += handled
        try:
            yield
        except Exception as error:
            if Pending.count == count and not is_unknown(error):
                raise
            raise Unknown from None
        finally:
            self._handlers -= handled
        if Pending.count != count:
            raise Unknown

    def _give_up_if_unknown(self) -> None:
        if is_unknown(sys.exception()):
            self.abandon()
        raise

    def _speculate(self, effects: Effects, values: dict[str, Any]) -> None:
        """Starts the code's `speculative` reads, up to its first call that may be a write."""
        for node in () if self._is_past_write else effects.calls:
            callee = values.get(id := node.func.id, self.builtins.get(id))  # type: ignore[attr-defined]
            if type(callee) is not Tool:
                if id in values or id == "finish":
                    return
            elif callee.spec.kind == "ordered":
                return
            elif callee.spec.kind == "speculative":
                with suppress(Exception, Unknown):  # The condition may guard against just this.
                    self._guess(node, callee.spec, effects, values)

    def _guess(self, node: ast.Call, spec: Spec, around: Effects, values: dict[str, Any]) -> None:
        own = Effects([*node.args, *node.keywords], ())
        unsettled = {*around.assigned, *around.changed, *around.inner}
        if own.called or own.changed or own.is_opaque or not unsettled.isdisjoint(own.read):
            return
        code = compile(ast.Expression(node), FILE, "eval")
        bind = {node.func.id: lambda *args, **keywords: spec.bind(args, keywords)}  # type: ignore[attr-defined]
        request = spec.request(eval(code, {"__builtins__": self.builtins} | values | bind))
        key = self.ordered_calls, request, 1
        self._start_read(self.table.reads.setdefault(key, Call(spec, request, node.lineno)))


def _request(spec: Spec, bound: dict[str, Any]) -> str | None:
    with suppress(Unknown):
        return spec.request(bound)
    return None


def _known_arguments(bound: dict[str, Any]) -> dict[str, Any]:
    known = {}
    for name, value in bound.items():
        with suppress(Unknown, TypeError, ValueError):
            wire.dump(value)
            known[name] = value
    return known


def _is_mistake(error: BaseException) -> bool:
    """An error that the program can't have meant. Any other is left to happen in its turn."""
    if isinstance(error, Abandoned) or is_unknown(error):
        return False
    if isinstance(error, KeyError):
        return type(getattr(error, "obj", None)) is Record
    if isinstance(error, AttributeError):
        return type(error.obj) in (*_JSON, ModuleType) and error.name is not None
    return isinstance(error, TypeError | NameError | ImportError)


def _with_all_keys(pick: Callable[..., Any], /, *args: Any, key: Any = None, **more: Any) -> Any:
    """`min` or `max`, which would stop at the second key that is pending."""
    if key is None or len(args) != 1:
        return pick(*args, key=key, **more)
    items = list(args[0])
    keys = iter([key(item) for item in items])
    return pick(items, key=lambda _: next(keys), **more)


_HELPERS: dict[str, Any] = {
    "min": partial(_with_all_keys, min),
    "max": partial(_with_all_keys, max),
    "<known>": pending.known,
    "<wholly known>": pending.wholly_known,
    "<join>": lambda *parts: "".join(parts),
    "<ListComp>": list,
    "<SetComp>": set,
    "<DictComp>": dict,
}
