"""What the parser remembers between chunks. It goes into snapshots, so it is plain data."""

from dataclasses import dataclass, field
from typing import Literal

from parl_core.model_text.call_mentions import Mention


@dataclass(slots=True)
class Block:
    """The text of one step, in any spelling, or of a trace-token condition."""

    kind: Literal["numbered", "unnumbered", "json", "call", "markup", "condition"]
    line: int
    label: str = ""  # A numbered step's number, a call's tool, or a markup's family.
    parts: list[str] = field(default_factory=list)
    size: int = 0
    depth: int = 0
    quote: str = ""  # What opened the string that the scanner is in, or "#" in a comment.
    fault: str = ""  # Why the block can't be read.
    is_call: bool = False  # A JSON object that is known not to be a wrapper around a list of calls.


@dataclass(slots=True)
class ParserState:
    next_id: int = 1
    rules: int = 1  # The run's, when this stream began. A log must be read as it first was.

    # The scanner's part.
    pending: str = ""  # Text that is not yet a whole segment.
    line: int = 1
    mid_line: bool = False
    block: Block | None = None
    think_line: int = 0  # Where the open reasoning began.
    think_start: str = "<think>"  # And with what.
    spoke: bool = False  # There has been prose since any reasoning.
    list_line: int = 0  # Where the open list began, which may hold calls.
    listed: bool = False  # It does.
    damaged: bool = False  # U+FFFD has stood in for a surrogate, which no snapshot could hold.
    halted: bool = False  # A limit was passed, and nothing more is read.

    # The parser's part.
    ids: dict[int, int | None] = field(default_factory=dict)  # By number; None after an error.
    last: int | None = None  # The previous step's number.
    # For each tool with an output schema, the position in the plan and the number of its last two
    # steps. Two are enough to tell "exactly one" from "several".
    producers: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    # By id, the tools of the steps with an output schema: those with no `for`, and with one.
    outputs: dict[int, str] = field(default_factory=dict)
    loop_outputs: dict[int, str] = field(default_factory=dict)
    labels: dict[str, tuple[int, str]] = field(default_factory=dict)  # Number and tool, in JSON.
    guards: list[Block] = field(default_factory=list)  # Conditions that wait for their call.
    ended: bool = False
    mentions: list[Mention] = field(default_factory=list)  # Of calls, in this stream's prose.
    draft_line: int = 0  # Where its reasoning had a call.
    before_aside: int = 0  # How many of `ids` are from before a tag that may open reasoning.
    # What a replan goes on from: how many of `ids` are from before it, and `producers` as it was.
    kept: int = 0
    kept_producers: dict[str, list[tuple[int, int]]] = field(default_factory=dict)

    def free_number(self, number: int) -> int:
        """This one, or the next that no step has."""
        while number in self.ids:
            number += 1
        return number

    def note_producer(self, tool: str, number: int) -> None:
        recent, step = self.producers.get(tool), (len(self.ids), number)
        self.producers[tool] = [recent[-1], step] if recent else [step]

    def forget_steps(self) -> None:
        """Those of this stream. Their ids stay used."""
        while len(self.ids) > self.kept:
            self.ids.popitem()
        self.last = max(self.ids, default=None)
        self.producers = dict(self.kept_producers)
        self.labels, self.guards, self.ended = {}, [], False
        self.mentions, self.before_aside = [], 0

    def restarted(self, rules: int) -> "ParserState":
        """For a stream that takes the place of this one."""
        self.forget_steps()
        state = ParserState(self.next_id, rules, ids=self.ids, last=self.last)
        state.producers, state.outputs = self.producers, self.outputs
        state.loop_outputs = self.loop_outputs
        state.kept, state.kept_producers = self.kept, self.kept_producers
        return state

    def continued(self, rules: int) -> "ParserState":
        """For a replan, which may refer to these steps. The number of `join()` is free again."""
        self.ids = {number: id for number, id in self.ids.items() if id is not None}
        self.kept, self.kept_producers = len(self.ids), self.producers
        return self.restarted(rules)
