"""Starts an instance or runs one step, within limits. Any failure raises `GuestFault`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from wasmtime import TrapCode

from parl_executor_wasm import metrics, replies
from parl_executor_wasm.compiler import CompiledModule
from parl_executor_wasm.instance import BadReply, Instance
from parl_executor_wasm.native import Trapped
from parl_executor_wasm.runner import OutOfTime, Runner, Work
from parl_schemas.abi import AgentCommand, Fail, Fault, Log
from parl_schemas.agents import Bounds
from parl_schemas.limits import MIB, Limits
from parl_schemas.values import printable

T = TypeVar("T")

_POST_MORTEM_MS = 200
_MAX_ERROR_CHARS = 8000
# One instruction can fill a whole memory, so an instance above this never runs on the event loop.
_ON_LOOP_BYTES = 256 * MIB
_CAUSE = re.compile(r"wasm trap: (.*)")
_FRAME = re.compile(r"^ +\d+: +0x\w+ - [^!\n]*!(?!<wasm function)(.+)$", re.MULTILINE)


class GuestFault(Exception):
    """The guest has failed, and its instance can't be used again."""

    def __init__(self, fault: Fault, error: str, commands: Iterable[AgentCommand] = ()) -> None:
        self.fault, self.error = fault, printable(error, _MAX_ERROR_CHARS)
        self.logs: list[AgentCommand] = [each for each in commands if type(each) is Log]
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


async def start(runner: Runner, compiled: CompiledModule, bounds: Bounds) -> Instance:
    limit = bounds.wasm_memory_limit_mb * MIB
    if compiled.memory_bytes > limit:
        size = f"{compiled.memory_bytes / MIB:,.1f} MB"
        raise GuestFault(Fault.MEMORY, f"it needs {size} of memory to start{_limit_note(limit)}")
    made: list[Instance] = []

    def work() -> Work[None]:
        made.append(Instance(compiled, limit))
        yield from made[0].start()

    try:
        await runner.run(work(), bounds.max_exec_time_ms, off_loop=limit > _ON_LOOP_BYTES)
    except BaseException as error:
        for instance in made:
            instance.close()
        if isinstance(error, Trapped):
            raise GuestFault(Fault.MODULE, f"it does not start: {_describe(error)}") from None
        if isinstance(error, OutOfTime):
            raise GuestFault(Fault.TIME, f"its start function {_time_limit_text(bounds)}") from None
        raise
    return made[0]


async def step(runner: Runner, instance: Instance, event: bytes, bounds: Bounds) -> Reply:
    try:
        work = instance.step(event, bounds.max_agent_output_bytes)
        data = await _run(runner, instance, work, bounds.max_exec_time_ms)
        commands = replies.read(data, bounds.max_agent_commands)
    except BadReply as error:
        raise GuestFault(Fault.OUTPUT, f"its reply {error}") from None
    except OutOfTime:
        commands = await _post_mortem(runner, instance, bounds)
        raise GuestFault(Fault.TIME, f"a step {_time_limit_text(bounds)}", commands) from None
    except Trapped as trap:
        raise _trapped(trap, instance, await _post_mortem(runner, instance, bounds)) from None
    if failure := _failure(commands, instance):
        raise failure
    return Reply(data, commands)


async def _run(runner: Runner, instance: Instance, work: Work[T], limit_ms: int) -> T:
    return await runner.run(work, limit_ms, off_loop=instance.memory_limit > _ON_LOOP_BYTES)


async def _post_mortem(runner: Runner, instance: Instance, bounds: Bounds) -> list[AgentCommand]:
    work = instance.post_mortem(bounds.max_agent_output_bytes)
    try:
        data = await _run(runner, instance, work, min(bounds.max_exec_time_ms, _POST_MORTEM_MS))
        return replies.read(data, bounds.max_agent_commands)
    except (BadReply, OutOfTime, Trapped):
        return []


def _failure(commands: list[AgentCommand], instance: Instance) -> GuestFault | None:
    for command in commands:
        if type(command) is Fail:
            limit = _limit_note(instance.memory_limit) if command.cause == "memory" else ""
            return GuestFault(Fault(command.cause), command.error + limit, commands)
    return None


def _trapped(trap: Trapped, instance: Instance, commands: list[AgentCommand]) -> GuestFault:
    if trap.code is TrapCode.STACK_OVERFLOW:
        return GuestFault(Fault.STACK, "stack overflow", commands)
    if failure := _failure(commands, instance):
        return failure
    # The host is not told of a refused `memory.grow`, so it judges by how full the memory is.
    if instance.memory_bytes > instance.memory_limit * 7 // 8:
        return GuestFault(
            Fault.MEMORY, f"out of memory{_limit_note(instance.memory_limit)}", commands
        )
    return GuestFault(Fault.TRAP, f"it trapped: {_describe(trap)}", commands)


def _describe(trap: Trapped) -> str:
    """The trap's cause on one line, with the innermost function that has a name."""
    text = str(trap)
    cause, frame = _CAUSE.search(text), _FRAME.search(text)
    where = f", in {printable(frame[1], 200)}" if frame else ""
    return printable(cause[1] if cause else " ".join(text.split()), 300) + where


def _time_limit_text(bounds: Bounds) -> str:
    return f"ran for over {bounds.max_exec_time_ms:,} ms (max_exec_time_ms)"


def _limit_note(limit: int) -> str:
    return f"; the limit is {limit // MIB:,} MB (wasm_memory_limit_mb)"
