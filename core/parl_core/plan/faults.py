"""The exceptions that abandon the reading of one step. Neither leaves this package."""


class Fault(Exception):
    """The step is wrong. The message becomes a PlanError's cause."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line  # Set when the mistake is not on the step's own line.


class Blocked(Exception):
    """The step depends on a step or condition that had an error. The message names which."""


TOO_DEEP = "the expression has too many levels; simplify it"


def clip(text: str) -> str:
    """Plan text, made short enough for a one-line message."""
    return " ".join((text if len(text) <= 80 else text[:77] + "...").split())
