"""One instance of a module: the canonical ABI of its `step`, its memory and its globals."""

import ctypes
import struct
from functools import cached_property

from parl_executor_wasm import binary, modules, pages, rewrite
from parl_executor_wasm.compiler import Program
from parl_executor_wasm.native import Handle, Sandbox
from parl_executor_wasm.runner import Work

_PAIR = struct.Struct("<II")
_AnyMemory = ctypes.c_char * (1 << 32)
_MEMORY, _REALLOC, _STEP, _POST_STEP, _START = (
    name.encode()
    for name in (modules.MEMORY, modules.REALLOC, modules.STEP, modules.POST_STEP, rewrite.START)
)


class BadReply(Exception):
    """The message completes the sentence "Its reply ..."."""


class Instance:
    """A method that runs the guest may raise `Trapped`. Its owner must `close` it."""

    def __init__(self, program: Program, memory_limit: int) -> None:
        self.program = program
        self.memory_limit = memory_limit
        self._box = box = Sandbox(program.engine, program.module, memory_limit)
        self._memory = box.export(_MEMORY)
        self._realloc, self._step = box.export(_REALLOC), box.export(_STEP)
        self._post_step = box.export(_POST_STEP) if program.has_post_step else None
        self.address = box.memory_address(self._memory)  # It never moves.
        self._reserved = memoryview(_AnyMemory.from_address(self.address)).cast("B")
        pages.keep_small(self.address, memory_limit)

    def close(self) -> None:
        self._box.close()

    @property
    def memory_bytes(self) -> int:
        return self._box.memory_size(self._memory)

    @property
    def memory(self) -> memoryview:
        """Not to be used after `close`."""
        return self._reserved[: self.memory_bytes]

    def grow_to(self, size: int) -> None:
        if (more := size - self.memory_bytes) > 0:
            self._box.grow(self._memory, more // binary.PAGE_BYTES)

    @cached_property
    def _globals(self) -> list[Handle]:
        return [self._box.export(name) for name in self.program.globals]

    def read_globals(self) -> list[bytes]:
        return [self._box.get(variable) for variable in self._globals]

    def write_globals(self, values: list[bytes]) -> None:
        for variable, bits in zip(self._globals, values, strict=True):
            self._box.set(variable, bits)

    def start(self) -> Work[None]:
        program = self.program
        if program.has_start:
            yield from self._box.call(self._box.export(_START), 0)
        if program.first_globals is None:
            if not pages.kernel_tells():
                program.first_memory = bytes(self.memory)
            program.first_globals = self.read_globals()

    def step(self, event: bytes, max_bytes: int) -> Work[bytes]:
        box, size = self._box, len(event)
        at = yield from box.call(self._realloc, 1, 0, 0, 1, size)
        if at + size > self.memory_bytes:
            raise BadReply(f"to {modules.REALLOC} is an address outside its memory")
        self._reserved[at : at + size] = event
        pair = yield from box.call(self._step, 1, at, size)
        reply = self._reply(pair, max_bytes)
        if self._post_step is not None:
            yield from box.call(self._post_step, 0, pair)
        return reply

    def last_words(self, max_bytes: int) -> Work[bytes]:
        """After a trap, which has left its stack pointer wherever it was."""
        if self.program.first_globals is not None:
            self.write_globals(self.program.first_globals)
        return self._reply((yield from self._box.call(self._step, 1, 0, 0)), max_bytes)

    def _reply(self, pair: int, max_bytes: int) -> bytes:
        memory = self.memory
        if pair + _PAIR.size > len(memory):
            raise BadReply("is at an address outside its memory")
        at, size = _PAIR.unpack_from(memory, pair)
        if at + size > len(memory):
            raise BadReply("is at an address outside its memory")
        if size > max_bytes:
            raise BadReply(
                f"is {size:,} bytes, over the limit of {max_bytes:,} (max_agent_output_bytes)"
            )
        return bytes(memory[at : at + size])
