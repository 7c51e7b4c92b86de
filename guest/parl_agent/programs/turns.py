"""A program's turns: more of its text and more results in, calls out.

`parl_core.machine.program_turns` makes the events. The last command is always a `finish`, whose
output is a `ProgramEnd` of `parl_schemas.abi`. It waits for the text's end, as the model may yet
say that it was only thinking. After a trap, a `log` gives the line, or 0 for the look-ahead.
"""

import ast
import importlib
import json
import sys
import time
import traceback
import warnings
from array import array
from collections.abc import Callable
from types import CodeType
from typing import Any

from parl_agent import system, wire
from parl_agent.programs import execution
from parl_agent.programs.call_table import Call, CallTable
from parl_agent.programs.checks import Checker
from parl_agent.programs.guarding import Guarder
from parl_agent.programs.lookahead import CALL_WORK, MAX_WORK, Guarded, Lookahead
from parl_agent.programs.reading import Draft, Markers, Reader
from parl_agent.programs.real_run import Diverged, RealRun
from parl_agent.programs.simplifying import simplify
from parl_agent.programs.suspending import Suspender
from parl_agent.programs.syntax import FILE, Mistake, compiled, do
from parl_agent.programs.tools import BUILT_IN_TOOLS, BadCall, Record, Spec

# Looking ahead repeats the program's work so far. This budget keeps the sum in proportion.
_FIRST_BUDGET = 2 * MAX_WORK
_BUDGET_A_CALL = 8 * CALL_WORK
_ERROR_CHARS = 1000

# To import one in a turn would take much of its time limit.
_IMPORTED = """
    base64 bisect calendar csv fractions html logging pprint statistics textwrap urllib.parse
"""
_WARM_UP = """
rows = [read(n) for n in range(2)]
for row in rows:
    if row.a > 0:
        write(f"{row['a']}")
finish(sum(row.a for row in rows))
"""


class _Compiled:
    """The statements of one draft."""

    def __init__(self, draft: Draft, tools: dict[str, Spec]) -> None:
        self.draft = draft
        self.real: list[CodeType] = []
        self.guarded: list[Guarded] = []
        self.checker, self.guarder = Checker(tools), Guarder(tools)
        self.mistake: Mistake | None = None
        self._tools, self._suspender = tools, Suspender(tools)

    def catch_up(self) -> None:
        try:
            for tree, block in () if self.mistake else self.draft.statements[len(self.real) :]:
                self.checker.add(tree := simplify(tree, self._tools), block)
                self.real.append(compiled(self._suspender.rewrite(tree)))
                self.guarded.append(self._guarded(tree))
        except SyntaxError as error:
            self.mistake = Mistake(error.lineno or 1, f"SyntaxError: {error.msg}")
        except Mistake as mistake:
            self.mistake = mistake

    def _guarded(self, tree: ast.stmt) -> Guarded:
        try:
            code = compiled(self.guarder.visit(tree))
        except SyntaxError:  # The guards have made its blocks nest too deep.
            code = compiled(do(tree, "<give up>"))
        return Guarded(code, self.guarder.region([tree]))


class Program:
    def __init__(self, markers: Markers, outbox: wire.Outbox, registers: "array[int]") -> None:
        self._outbox = outbox
        self._registers = registers
        self._reader = Reader(markers)
        self._table = CallTable(outbox)
        self._tools = dict(BUILT_IN_TOOLS)
        self._code = _Compiled(self._reader.draft, self._tools)
        self._real: RealRun | None = None
        self._is_whole = self._is_looking_ahead = False
        self._budget = _FIRST_BUDGET

    def step(self, event: str) -> str:
        if not event:  # After a trap.
            if self._is_looking_ahead:
                self._outbox.printed.clear()
                return self._outbox.reply([wire.command("log", {"text": "", "line": 0})])
            place = {"text": "", "line": _innermost_line(traceback.walk_stack(sys._getframe()))}
            return self._outbox.reply([wire.command("log", place)])
        try:
            ending = self._turn(json.loads(event))
        except Mistake as mistake:
            ending = {
                "error": wire.readable(mistake.cause),
                "line": mistake.line,
                "name": mistake.name,
            }
        except Exception as error:  # Such as a RecursionError from compiling.
            ending = _failure(error)
        return self._outbox.reply(ending and [wire.command("finish", {"output": ending})])

    def _turn(self, event: dict[str, Any]) -> Any:
        """Gives the program's end, or None."""
        if not event["turn"]:
            self._start = system.Start(self._registers, event["started_ns"], event["seed"])
            self._may_look_ahead = event["looks_ahead"]
            self._table.params = wire.dump(event.get("params", {}))
        self._table.deliver(event.get("results", []))
        self._read(event)
        if self._code.mistake or self._code.draft.mistake:
            return None
        sent, real = self._table.last_id, self._run(new_tools="tools" in event)
        call, mistake = real.awaited, None
        if call is None:
            return _ending(real) | {"is_empty": not self._code.real} if self._is_whole else None
        is_write = not call.id
        if is_write and not self._is_whole:
            return None
        if self._may_look_ahead and (self._budget > 0 or (is_write and not self._table.ordered)):
            mistake = self._look_ahead(checks_arguments=is_write)
        if is_write:
            if mistake is not None:
                return _failure(mistake)
            self._table.send(call)
        self._budget += (self._table.last_id - sent) * _BUDGET_A_CALL
        return None

    def _read(self, event: dict[str, Any]) -> None:
        self._tools |= {name: Spec(**spec) for name, spec in event.get("tools", {}).items()}
        self._reader.feed(event.get("text", ""))
        if event.get("end"):
            self._reader.close()
        if self._code.draft is not self._reader.draft:
            if self._real is not None:
                self._real.stop()
            self._code, self._real = _Compiled(self._reader.draft, self._tools), None
        self._code.catch_up()
        if event.get("end"):
            self._is_whole = True
            if mistake := self._code.mistake or self._code.draft.mistake:
                raise mistake
            self._code.checker.close(self._reader, self._table)

    def _run(self, new_tools: bool) -> RealRun:
        real = self._real
        if real is None or (real.is_abandoned and real.awaited and real.awaited.has_ended):
            printed_chars, new_tools = real.output.chars if real else 0, True
            real = self._real = RealRun(self._table, self._start, printed_chars)
        if new_tools:
            real.add_tools(self._tools)
        if (call := real.awaited) is None or call.has_ended:
            real.advance(self._code.real)
        return real

    def _look_ahead(self, checks_arguments: bool) -> Exception | None:
        self._is_looking_ahead = True
        with self._start.set_aside(), self._outbox.printed.discarding():
            ahead = Lookahead(self._table, self._start, self._code.guarder, checks_arguments)
            ahead.add_tools(self._tools)
            mistake = ahead.run(self._code.guarded)
        self._is_looking_ahead = False
        self._budget -= ahead.work
        return mistake


def _ending(real: RealRun) -> dict[str, Any]:
    error = real.ending
    if isinstance(error, execution.Finished) and error.answer is not None:
        return {"value": json.loads(error.answer), "is_answer": True}
    if isinstance(error, execution.Finished) or (isinstance(error, SystemExit) and not error.code):
        return {"value": None}
    if error is not None:
        return _failure(error)
    try:
        return {"value": json.loads(wire.dump(real.last_value))}
    except (TypeError, ValueError):  # Its writes have been made, so this is no cause to fail.
        return {"value": wire.readable(repr(real.last_value))}


def _failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    line = _innermost_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    if isinstance(call := vars(error).get("call"), Call):
        return {"error": f"{call.spec.name} failed: {call.error}", "line": line, "call": call.id}
    kind = "" if isinstance(error, BadCall | Diverged) else f"{type(error).__name__}: "
    try:
        cause = f"{kind}{error}".removesuffix(": ")
    except Exception:
        cause = type(error).__name__
    if type(record := getattr(error, "obj", None)) is Record:
        cause += f"; its fields are: {', '.join(map(str, record)) or 'none'}"
    return {"error": wire.readable(cause[:_ERROR_CHARS]), "line": line}


def _innermost_line(frames: Any) -> int | None:
    return next((line for frame, line in frames if frame.f_code.co_filename == FILE), None)


def prepare(
    markers: dict[str, Any], outbox: wire.Outbox, registers: "array[int]"
) -> Callable[[str], str]:
    """At build time. Gives the `step` of a program that has yet to begin."""
    for name in _IMPORTED.split():
        importlib.import_module(name)
    vars(time).update(sleep=execution.sleep)
    warnings.simplefilter("ignore")
    sys.unraisablehook = lambda _: None  # An abandoned execution's generators raise as they close.
    known = Markers(markers)
    for _ in range(20):  # So that CPython specializes its bytecode once for all instances.
        _warm_up(Program(known, wire.Outbox(), registers))
    return Program(known, outbox, registers).step


def _warm_up(program: Program) -> None:
    tools = {
        name: {"name": name, "kind": kind, "parameters": {"a": "a"}, "required": []}
        for name, kind in (("read", "read"), ("write", "ordered"))
    }
    event = {"turn": 0, "started_ns": 0, "seed": "", "looks_ahead": True}
    event |= {"text": _WARM_UP, "tools": tools, "end": True}
    while (commands := json.loads(program.step(json.dumps(event)))["commands"])[-1][
        "op"
    ] != "finish":
        results = [{"id": command["id"], "output": {"a": 1}, "ended_ns": 0} for command in commands]
        event = {"turn": 1, "results": results}
