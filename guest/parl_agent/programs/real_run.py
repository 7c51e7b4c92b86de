"""The execution that counts: top to bottom, with real results only.

Where it can't be suspended (see `suspending`), it is abandoned at a call that has no result yet. A
new one then runs from the top once the result has come, and finds the earlier results in the table.
"""

import io
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import wraps
from types import CodeType, FunctionType, coroutine
from typing import Any, NamedTuple, cast

from parl_agent import system
from parl_agent.programs.call_table import Call, CallTable
from parl_agent.programs.execution import Abandoned, Execution, Signal, Tool
from parl_agent.programs.tools import Spec


class Diverged(Signal):
    """Run again, the program has come to another write than before."""


class _Raised(NamedTuple):
    error: BaseException | None


class _Output(io.StringIO):
    """Passes on what is printed, but for the start, which an abandoned run has printed already."""

    def __init__(self, skip: int) -> None:
        super().__init__()
        self.chars, self.is_muted, self._skip, self._stdout = 0, False, skip, sys.stdout

    def write(self, text: str) -> int:
        if not self.is_muted:
            self._stdout.write(text[max(self._skip - self.chars, 0) :])
            self.chars += len(text)
        return len(text)


class RealRun(Execution):
    def __init__(self, table: CallTable, start: system.Start, printed_chars: int = 0) -> None:
        self.output = _Output(printed_chars)
        super().__init__(table, start, self.output)
        self.awaited: Call | None = None
        self.ending: BaseException | None = None  # What ended the program before its last line.
        self.last_value: Any = None  # Of the latest statement, if that was an expression.
        self._next = 0
        self._statement: Coroutine[Any, Any, Any] | None = None
        self._plain_calls = 0  # Functions that are running, and that can't be suspended.
        self._plain_code: CodeType | None = None  # By which those of `_plain` are known.
        self.builtins |= {
            "<start>": self._start_call,
            "<result>": _unwrap,
            "<raised>": lambda: _Raised(sys.exception()),
            "<plain>": self._plain,
            "<last>": lambda value: setattr(self, "last_value", value),
        }

    def advance(self, statements: list[CodeType]) -> None:
        """Runs until it waits for a call, has ended, or has no more statements."""
        try:
            while self.ending is None and (self.awaited is None or self.awaited.has_ended):
                self.awaited = None
                if self._statement is not None:
                    self._statement = self.enter(_resume, self._statement)
                elif self._next < len(statements):
                    code, self._next, self.last_value = statements[self._next], self._next + 1, None
                    self._statement = self.enter(eval, code, self.globals)
                else:
                    return
        except BaseException as error:
            self.ending = None if self.is_abandoned else error

    def stop(self) -> None:
        self.is_abandoned = self.output.is_muted = True

    def call(self, spec: Spec, bound: dict[str, Any]) -> Any:
        call = self._begin(spec, bound)
        if not call.has_ended:
            self.awaited = call
            self.stop()
            raise Abandoned
        return self.result_of(call)

    def _begin(self, spec: Spec, bound: dict[str, Any]) -> Call:
        call = self.next_call(spec, request := spec.request(bound))
        if call.request != request:
            raise Diverged(f"run again, the program does not come to line {call.line} as before")
        if not call.id and spec.kind != "ordered":
            self.table.send(call)
        return call

    def _start_call(self, function: Any, /, *args: Any, **keywords: Any) -> Awaitable[Any]:
        if not self._plain_calls:
            if type(function) is Tool:
                spec = function.spec
                return self._wait(self._begin(spec, spec.bind(args, keywords)))
            if type(function) is FunctionType and function.__code__ is self._plain_code:
                awaitable: Awaitable[Any] = vars(function)["__wrapped__"](*args, **keywords)
                return awaitable
        return _ready(function(*args, **keywords))

    @coroutine
    def _wait(self, call: Call) -> Generator[None, None, Any]:
        if not call.has_ended:
            self.awaited = call
            yield
        return self.result_of(call)

    def _plain(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def plain(*args: Any, **keywords: Any) -> Any:
            self._plain_calls += 1
            try:
                function(*args, **keywords).send(None)
            except StopIteration as returned:
                value = returned.value
            finally:
                self._plain_calls -= 1
            return _unwrap(value)

        self._plain_code = cast(FunctionType, plain).__code__
        return plain


def _resume(statement: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any] | None:
    try:
        statement.send(None)
    except StopIteration:
        return None
    return statement


async def _ready(value: Any) -> Any:
    return value


def _unwrap(value: Any) -> Any:
    if type(value) is _Raised and value.error is not None:
        raise value.error
    return value
