"""One pass through a program from its top: its globals, and its place among the calls."""

import builtins
import sys
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from types import ModuleType
from typing import Any, NoReturn, TextIO

from parl_agent import system, wire
from parl_agent.errors import CallError
from parl_agent.programs.call_table import Call, CallTable
from parl_agent.programs.syntax import FILE
from parl_agent.programs.tools import SLEEP, BadCall, Spec, field, read_result


class Signal(BaseException):
    """No `except` of the program's catches one."""


class Finished(Signal):
    def __init__(self, answer: str | None) -> None:
        self.answer = answer  # As JSON.


class Abandoned(Signal):
    """The execution can't go on. Whatever it does as it unwinds has no effect."""


class Tool:
    __slots__ = ("execution", "spec")

    def __init__(self, execution: "Execution", spec: Spec) -> None:
        self.execution, self.spec = execution, spec

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.execution.call(self.spec, self.spec.bind(args, keywords))

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"


class Execution:
    current: "Execution"

    def __init__(self, table: CallTable, start: system.Start, output: TextIO) -> None:
        self.table = table
        self.is_abandoned = False
        self.ordered_calls = 0
        self._reads: dict[str, int] = {}  # Since the last ordered call: how often each was made.
        self._start = start
        self._output = output
        self._context = Context()  # `decimal` keeps its settings there.
        self.builtins = _BUILT_INS | {"print": partial(print, file=output)}
        self.globals: dict[str, Any] = {"__name__": "__main__", "__builtins__": self.builtins}
        self.globals |= read_result(table.params)
        start.rewind()

    def call(self, spec: Spec, bound: dict[str, Any]) -> Any:
        raise NotImplementedError

    def add_tools(self, specs: dict[str, Spec]) -> None:
        self.builtins.update({name: Tool(self, spec) for name, spec in specs.items()})

    def enter(self, work: Callable[..., Any], *args: Any) -> Any:
        Execution.current, stdout, sys.stdout = self, sys.stdout, self._output
        try:
            return self._context.run(work, *args)
        finally:
            sys.stdout = stdout

    def abandon(self) -> NoReturn:
        self.is_abandoned = True
        raise Abandoned

    def next_call(self, spec: Spec, request: str) -> Call:
        """The call at this place in the program, which may be one that has not been sent."""
        if self.is_abandoned:
            raise Abandoned
        table = self.table
        if spec.kind == "ordered":
            self.ordered_calls += 1
            self._reads.clear()
            if self.ordered_calls > len(table.ordered):
                return Call(spec, request, current_line())
            return table.ordered[self.ordered_calls - 1]
        count = self._reads[request] = self._reads.get(request, 0) + 1
        if (key := (self.ordered_calls, request, count)) not in table.reads:
            table.reads[key] = Call(spec, request, current_line())
        return table.reads[key]

    def result_of(self, call: Call) -> Any:
        if call.spec.kind == "ordered":  # Only these move the clock, so all passes see one time.
            self._start.set_clock(call.ended_at_ns)
        if call.error is None:
            return read_result(call.output)
        error = CallError(call.error)
        vars(error)["call"] = call
        raise error


def current_line() -> int:
    frame = sys._getframe(1)
    while frame.f_code.co_filename != FILE and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_lineno


def sleep(seconds: float) -> Any:
    """For a program that has imported it by name."""
    return Execution.current.call(SLEEP, {"seconds": seconds})


_NOTHING = object()


def finish(value: object = _NOTHING, /, **named: object) -> NoReturn:
    value = next(iter(named.values()), value)
    try:
        answer = None if value is _NOTHING else wire.dump(value)
    except (TypeError, ValueError) as error:
        raise BadCall(f"finish got a wrong argument: {error}") from None
    raise Finished(answer)


class _Task:
    def __init__(self, value: Any, **_: Any) -> None:
        self.value = value

    def result(self) -> Any:
        return self.value


class _TaskGroup:
    create_task = _Task

    def __enter__(self) -> "_TaskGroup":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def _awaited(value: Any, /, *_: Any, **__: Any) -> Any:
    return value.value if type(value) is _Task else value


def _gather(*values: Any, return_exceptions: bool = False) -> list[Any]:
    return list(map(_awaited, values))


def _or_error(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        return error


def _reraise() -> NoReturn:
    raise


def _no_limit(*_: object) -> nullcontext[None]:
    return nullcontext()


# A call has been made by the time that one of these gets its result, so they only pass it on.
ASYNCIO = ModuleType("asyncio")
vars(ASYNCIO).update(
    gather=_gather,
    sleep=sleep,
    as_completed=iter,
    TaskGroup=_TaskGroup,
    TimeoutError=TimeoutError,
    get_event_loop=lambda: ASYNCIO,
    **dict.fromkeys(("run", "run_until_complete", "wait_for", "shield"), _awaited),
    **dict.fromkeys(("create_task", "ensure_future"), _Task),
    **dict.fromkeys(("Semaphore", "Lock", "timeout"), _no_limit),
)


def _import(name: str, *args: Any, **keywords: Any) -> ModuleType:
    return ASYNCIO if name == "asyncio" else __import__(name, *args, **keywords)


PREDEFINED: dict[str, Any] = {
    "finish": finish,
    "CallError": CallError,
    "asyncio": ASYNCIO,
    "exit": sys.exit,
    "__import__": _import,
    "<await>": _awaited,
    "<field>": field,
    "<or error>": _or_error,
    "<Signal>": Signal,
    "<reraise>": _reraise,
}
_BUILT_INS = vars(builtins) | PREDEFINED
