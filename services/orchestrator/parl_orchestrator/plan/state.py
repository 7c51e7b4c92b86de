"""What the parser remembers between chunks. It goes into snapshots, so it is plain data."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class Block:
    """The text of one numbered step, trace-token call or condition."""

    kind: Literal["numbered", "call", "condition"]
    line: int
    label: str = ""  # A numbered step's number, or a call's tool.
    parts: list[str] = field(default_factory=list)
    size: int = 0
    depth: int = 0
    quote: str = ""  # What opened the string that the scanner is in, or "#" in a comment.
    fault: str = ""  # Why the block can't be read.


@dataclass(slots=True)
class ParserState:
    next_id: int = 1

    # The scanner's part.
    pending: str = ""  # Text that is not yet a whole segment.
    line: int = 1
    mid_line: bool = False
    block: Block | None = None
    think_line: int = 0  # Where the open <think> began.
    damaged: bool = False  # U+FFFD has stood in for a surrogate, which no snapshot could hold.
    halted: bool = False  # A limit was passed, and nothing more is read.

    # The parser's part.
    ids: dict[int, int | None] = field(default_factory=dict)  # By number; None after an error.
    last: int | None = None  # The previous step's number.
    # For each tool with an output schema, the position in the plan and the number of its last two
    # steps. Two are enough to tell "exactly one" from "several".
    producers: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    guards: list[Block] = field(default_factory=list)  # Conditions that wait for their call.
    ended: bool = False
