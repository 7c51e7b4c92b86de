"""Starting an instance and taking a step, within bounds. Whatever goes wrong is a `Faulted`."""

import re
from typing import NamedTuple, TypeVar

from wasmtime import TrapCode

from parl_executor_wasm import metrics, replies
from parl_executor_wasm.compiler import Program
from parl_executor_wasm.instance import BadReply, Instance
from parl_executor_wasm.native import Trapped
from parl_executor_wasm.runner import OutOfTime, Runner, Work
from parl_schemas.abi import AgentCommand, Fail, Fault, Log
from parl_schemas.agents import Bounds
from parl_schemas.limits import MIB, Limits
from parl_schemas.values import printable

T = TypeVar("T")

_LAST_WORDS_MS = 200
_MAX_ERROR_CHARS = 8000
# One instruction can fill a whole memory. Past this size, the event loop is never at its mercy.
_ON_LOOP_BYTES = 256 * MIB
_CAUSE = re.compile(r"wasm trap: (.*)")
_FRAME = re.compile(r"^ +\d+: +0x\w+ - [^!\n]*!(?!<wasm function)(.+)$", re.MULTILINE)


class Faulted(Exception):
    """The instance is of no more use."""

    def __init__(self, fault: Fault, error: str, said: list[AgentCommand] | None = None) -> None:
        self.fault, self.error = fault, printable(error, _MAX_ERROR_CHARS)
        self.logs: list[AgentCommand] = [move for move in said or () if type(move) is Log]
        super().__init__(self.error)

    def count(self) -> None:
        metrics.FAULTS.labels(self.fault.value).inc()
        if self.fault is Fault.MEMORY:
            metrics.OOMS.inc()


class Reply(NamedTuple):
    data: bytes
    commands: list[AgentCommand]  # Never a `fail`.


def bounds_of(limits: Limits, **own: int | None) -> Bounds:
    return Bounds(**{key: own.get(key) or getattr(limits, key) for key in Bounds.model_fields})


async def start(runner: Runner, program: Program, bounds: Bounds) -> Instance:
    limit = bounds.wasm_memory_limit_mb * MIB
    if program.memory_bytes > limit:
        size = f"{program.memory_bytes / MIB:,.1f} MB"
        raise Faulted(Fault.MEMORY, f"it needs {size} of memory to start{_memory_limit(limit)}")
    made: list[Instance] = []

    def work() -> Work[None]:
        made.append(Instance(program, limit))
        yield from made[0].start()

    try:
        await runner.run(work(), bounds.max_exec_time_ms, aside=limit > _ON_LOOP_BYTES)
    except BaseException as error:
        for instance in made:
            instance.close()
        if isinstance(error, Trapped):
            raise Faulted(Fault.MODULE, f"it does not start: {_describe(error)}") from None
        if isinstance(error, OutOfTime):
            raise Faulted(Fault.TIME, f"its start function {_overran(bounds)}") from None
        raise
    return made[0]


async def step(runner: Runner, instance: Instance, event: bytes, bounds: Bounds) -> Reply:
    try:
        work = instance.step(event, bounds.max_agent_output_bytes)
        data = await _run(runner, instance, work, bounds.max_exec_time_ms)
        commands = replies.read(data, bounds.max_agent_commands)
    except BadReply as error:
        raise Faulted(Fault.OUTPUT, f"its reply {error}") from None
    except OutOfTime:
        said = await _last_words(runner, instance, bounds)
        raise Faulted(Fault.TIME, f"a step {_overran(bounds)}", said) from None
    except Trapped as trap:
        raise _trapped(trap, instance, await _last_words(runner, instance, bounds)) from None
    if failure := _failure(commands, instance):
        raise failure
    return Reply(data, commands)


async def _run(runner: Runner, instance: Instance, work: Work[T], limit_ms: int) -> T:
    return await runner.run(work, limit_ms, aside=instance.memory_limit > _ON_LOOP_BYTES)


async def _last_words(runner: Runner, instance: Instance, bounds: Bounds) -> list[AgentCommand]:
    work = instance.last_words(bounds.max_agent_output_bytes)
    try:
        data = await _run(runner, instance, work, min(bounds.max_exec_time_ms, _LAST_WORDS_MS))
        return replies.read(data, bounds.max_agent_commands)
    except (BadReply, OutOfTime, Trapped):
        return []


def _failure(said: list[AgentCommand], instance: Instance) -> Faulted | None:
    for move in said:
        if type(move) is Fail:
            limit = _memory_limit(instance.memory_limit) if move.cause == "memory" else ""
            return Faulted(Fault(move.cause), move.error + limit, said)
    return None


def _trapped(trap: Trapped, instance: Instance, said: list[AgentCommand]) -> Faulted:
    if trap.code is TrapCode.STACK_OVERFLOW:
        return Faulted(Fault.STACK, "stack overflow", said)
    if failure := _failure(said, instance):
        return failure
    # The host is not told of a refused `memory.grow`, so it goes by how full the memory is.
    if instance.memory_bytes > instance.memory_limit * 7 // 8:
        return Faulted(Fault.MEMORY, f"out of memory{_memory_limit(instance.memory_limit)}", said)
    return Faulted(Fault.TRAP, f"it trapped: {_describe(trap)}", said)


def _describe(trap: Trapped) -> str:
    """On one line, with the innermost function that has a name."""
    text = str(trap)
    cause, frame = _CAUSE.search(text), _FRAME.search(text)
    where = f", in {printable(frame[1], 200)}" if frame else ""
    return printable(cause[1] if cause else " ".join(text.split()), 300) + where


def _overran(bounds: Bounds) -> str:
    return f"ran for over {bounds.max_exec_time_ms:,} ms (max_exec_time_ms)"


def _memory_limit(limit: int) -> str:
    return f"; the limit is {limit // MIB:,} MB (wasm_memory_limit_mb)"
