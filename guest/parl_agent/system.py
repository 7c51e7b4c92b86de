"""The interpreter's view of the world: its input, its clock and its randomness."""

import hashlib
import io
import random
import sys
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn


def _refuse_to_block(seconds: float) -> NoReturn:
    raise RuntimeError("time stands still during a turn: use `await sleep(seconds)`")


def install() -> None:
    """Call this only in the sandbox: it changes the interpreter permanently."""
    sys.stdin = io.StringIO()
    sys.path.clear()
    vars(time).update(sleep=_refuse_to_block)


def begin_turn(registers: "array[int]", now_ns: int, seed: str, *, first: bool) -> None:
    """Sets what `time`, `datetime`, `os.urandom` and `uuid` read through the C library."""
    state = hashlib.sha512(seed.encode()).digest()
    registers[0] = now_ns
    memoryview(registers).cast("B")[8:] = state[:32]
    if first:  # Seeding in later turns would undo the agent's own `random.seed`.
        random.seed(int.from_bytes(state[32:]))


class Start:
    """The time and the randomness with which a program begins, each time that it is run."""

    def __init__(self, registers: "array[int]", now_ns: int, seed: str) -> None:
        self._registers = registers
        self.rewind = partial(begin_turn, registers, now_ns, seed, first=True)

    def set_clock(self, now_ns: int) -> None:
        self._registers[0] = now_ns

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Leaves the time and the randomness as they were before the block."""
        registers, state = self._registers[:], random.getstate()
        try:
            yield
        finally:
            memoryview(self._registers)[:] = registers
            random.setstate(state)
