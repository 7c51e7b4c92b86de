"""Keeping standard output for `--json` alone."""

import os
import sys
from collections.abc import Callable


def reserve_stdout() -> Callable[[str], None]:
    """Gives the only way left to print a line there; all else now goes to standard error.

    It moves the descriptor, since a tool may start a program or call C. And it never moves it
    back, since a tool that has timed out may still be printing from its thread.
    """
    sys.stdout.flush()
    kept = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr

    def emit(line: str) -> None:
        with open(kept, "w", encoding="utf-8", closefd=False) as stdout:
            print(line, file=stdout)

    return emit
