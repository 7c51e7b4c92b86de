"""One instance of a module: the canonical ABI of its `step`, its memory and its globals."""

import ctypes
import struct
from functools import cached_property

from parl_executor_wasm import binary, dirty_pages, modules, rewrite
from parl_executor_wasm.compiler import CompiledModule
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
    """A method that runs the guest may raise `Trapped`. The owner must call `close`."""

    def __init__(self, compiled: CompiledModule, memory_limit: int) -> None:
        self.compiled = compiled
        self.memory_limit = memory_limit
        self._sandbox = sandbox = Sandbox(compiled.engine, compiled.module, memory_limit)
        self._memory = sandbox.export(_MEMORY)
        self._realloc, self._step = sandbox.export(_REALLOC), sandbox.export(_STEP)
        self._post_step = sandbox.export(_POST_STEP) if compiled.has_post_step else None
        self.address = sandbox.memory_address(self._memory)  # The memory never moves.
        self._reserved = memoryview(_AnyMemory.from_address(self.address)).cast("B")
        dirty_pages.disable_huge_pages(self.address, memory_limit)

    def close(self) -> None:
        self._sandbox.close()

    @property
    def memory_bytes(self) -> int:
        return self._sandbox.memory_size(self._memory)

    @property
    def memory(self) -> memoryview:
        """The view must not be used after `close`."""
        return self._reserved[: self.memory_bytes]

    def grow_to(self, size: int) -> None:
        if (more := size - self.memory_bytes) > 0:
            self._sandbox.grow(self._memory, more // binary.PAGE_BYTES)

    @cached_property
    def _globals(self) -> list[Handle]:
        return [self._sandbox.export(name) for name in self.compiled.globals]

    def read_globals(self) -> list[bytes]:
        return [self._sandbox.get(variable) for variable in self._globals]

    def write_globals(self, values: list[bytes]) -> None:
        for variable, bits in zip(self._globals, values, strict=True):
            self._sandbox.set(variable, bits)

    def start(self) -> Work[None]:
        compiled = self.compiled
        if compiled.has_start:
            yield from self._sandbox.call(self._sandbox.export(_START), 0)
        if compiled.initial_globals is None:
            if not dirty_pages.has_pagemap():
                compiled.initial_memory = bytes(self.memory)
            compiled.initial_globals = self.read_globals()

    def step(self, event: bytes, max_bytes: int) -> Work[bytes]:
        sandbox, size = self._sandbox, len(event)
        at = yield from sandbox.call(self._realloc, 1, 0, 0, 1, size)
        if at + size > self.memory_bytes:
            raise BadReply(f"to {modules.REALLOC} is an address outside its memory")
        self._reserved[at : at + size] = event
        pair = yield from sandbox.call(self._step, 1, at, size)
        reply = self._reply(pair, max_bytes)
        if self._post_step is not None:
            yield from sandbox.call(self._post_step, 0, pair)
        return reply

    def post_mortem(self, max_bytes: int) -> Work[bytes]:
        """Asks a trapped guest for its logs and its error, after resetting its stack pointer."""
        if self.compiled.initial_globals is not None:
            self.write_globals(self.compiled.initial_globals)
        return self._reply((yield from self._sandbox.call(self._step, 1, 0, 0)), max_bytes)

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
