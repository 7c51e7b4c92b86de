"""Finding the indices in a function's code, which linking has to change."""

import re
from typing import NamedTuple

from parl_executor_wasm.binary import Malformed, Reader

BLOCKS = (0x02, 0x03, 0x04)
CALLS = (0x10, 0x12)
INDIRECT_CALLS = (0x11, 0x13)
GLOBAL_GET, GLOBAL_SET = 0x23, 0x24
I32_CONST, I32_ADD, END = 0x41, 0x6A, 0x0B
_BRANCH_TABLE = 0x0E

# CPython has millions of instructions. A regular expression skips the unchanged ones many times
# faster than a loop could.
_NUMBER = rb"[\x80-\xff]*+."
_UNCHANGED = re.compile(
    b"(?>(?:%s)*)"
    % b"|".join(
        [
            rb"[\x0c\x0d\x20-\x22\x3f-\x42]" + _NUMBER,  # branches, locals, memory size, integers
            rb"[\x00\x01\x05\x0b\x0f\x1a\x1b\x45-\xc4]",  # no operands
            rb"[\x28-\x3e]" + _NUMBER * 2,  # loads and stores
            rb"[\x02-\x04][\x40-\x7f]",  # blocks that need no type index
            rb"\x43.{4}|\x44.{8}",  # floats
            rb"\xfc(?:[\x00-\x07]|\x0a\x00\x00|\x0b\x00)",  # truncation, memory copy and fill
        ]
    ),
    re.DOTALL,
)


class Use(NamedTuple):
    """An instruction with an index, and where it lies in the function's body."""

    start: int
    end: int
    op: int
    target: int
    table: int  # Only for an indirect call, whose target is a type.


def uses(body: bytes) -> list[Use]:
    reader = Reader(body)
    found: list[Use] = []
    reader.vector(lambda locals: (locals.uleb(), locals.value_type()))
    while True:
        skipped = _UNCHANGED.match(body, reader.at)
        assert skipped
        start = skipped.end()
        if start == len(body):
            return found
        op, reader.at = body[start], start + 1
        if op == _BRANCH_TABLE:
            for _ in range(reader.uleb() + 1):
                reader.uleb()
        elif op in _INDEXED:
            target = reader.uleb()
            table = reader.uleb() if op in INDIRECT_CALLS else 0
            found.append(Use(start, reader.at, op, target, table))
        else:
            raise Malformed(f"a function has the unsupported instruction {op:#x}")


_INDEXED = frozenset([*BLOCKS, *CALLS, *INDIRECT_CALLS, GLOBAL_GET, GLOBAL_SET])
