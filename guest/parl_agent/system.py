"""The interpreter's view of the world: its input, its clock and its randomness."""

import hashlib
import io
import random
import sys
import time
from array import array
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
