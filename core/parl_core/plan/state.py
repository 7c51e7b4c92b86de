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
    is_call: bool = False  # This JSON object is a call, not a wrapper around a list of calls.


@dataclass(slots=True)
class ParserState:
    next_id: int = 1
    rules: int = 1  # The run's rules when this stream began, so that a replay reads it the same.
    params: tuple[str, ...] = ()  # The names of the request's.

    # The scanner's part.
    partial_text: str = ""  # Text that is not yet a whole segment.
    line: int = 1
    mid_line: bool = False
    block: Block | None = None
    reasoning_line: int = 0  # The line on which the open reasoning began, or 0.
    reasoning_marker: str = "<think>"  # The marker that opened that reasoning.
    has_prose: bool = False  # There has been prose since the last reasoning ended.
    list_line: int = 0  # The line on which the open list began, or 0.
    list_has_calls: bool = False  # The open list is known to hold calls.
    had_surrogate: bool = False  # A lone surrogate, which no snapshot can hold, became U+FFFD.
    halted: bool = False  # A limit was exceeded, so nothing more is read.

    # The parser's part.
    ids: dict[int, int | None] = field(default_factory=dict)  # By step number; None if unreadable.
    last: int | None = None  # The previous step's number.
    # For each tool with an output schema, its last two steps as (position in the plan, number). Two
    # are enough to tell "exactly one" from "several".
    producers: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    # By step id, the tool of each step with an output schema: without a `for`, and with one.
    outputs: dict[int, str] = field(default_factory=dict)
    loop_outputs: dict[int, str] = field(default_factory=dict)
    labels: dict[str, tuple[int, str]] = field(default_factory=dict)  # JSON label: (number, tool).
    conditions: list[Block] = field(default_factory=list)  # Conditions that wait for their call.
    ended: bool = False
    mentions: list[Mention] = field(default_factory=list)  # Call-like text in this stream's prose.
    draft_line: int = 0  # The line of a call seen in reasoning or in a discarded draft, or 0.
    steps_before_tag: int = 0  # The size of `ids` at the last unknown tag that may mark reasoning.
    # What a replan inherits from earlier plans: the size of `ids`, and `producers`, at its start.
    inherited_steps: int = 0
    inherited_producers: dict[str, list[tuple[int, int]]] = field(default_factory=dict)

    def free_number(self, number: int) -> int:
        """The first unused step number from `number` on."""
        while number in self.ids:
            number += 1
        return number

    def note_producer(self, tool: str, number: int) -> None:
        recent, step = self.producers.get(tool), (len(self.ids), number)
        self.producers[tool] = [recent[-1], step] if recent else [step]

    def forget_steps(self) -> None:
        """Forgets the steps that this stream gave. Their ids are not reused."""
        while len(self.ids) > self.inherited_steps:
            self.ids.popitem()
        self.last = max(self.ids, default=None)
        self.producers = dict(self.inherited_producers)
        self.labels, self.conditions, self.ended = {}, [], False
        self.mentions, self.steps_before_tag = [], 0

    def restarted(self, rules: int) -> "ParserState":
        """The state for a new stream that replaces this one, as in a repair or a retry."""
        self.forget_steps()
        state = ParserState(self.next_id, rules, self.params, ids=self.ids, last=self.last)
        state.producers, state.outputs = self.producers, self.outputs
        state.loop_outputs = self.loop_outputs
        state.inherited_steps, state.inherited_producers = (
            self.inherited_steps,
            self.inherited_producers,
        )
        return state

    def continued(self, rules: int) -> "ParserState":
        """The state for a replan, which may refer to these steps and reuse `join()`'s number."""
        self.ids = {number: id for number, id in self.ids.items() if id is not None}
        self.inherited_steps, self.inherited_producers = len(self.ids), self.producers
        self.params = ()  # The model that writes it has not seen them.
        return self.restarted(rules)
