"""Keeping standard output for `--json`, or for MCP, alone."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TextIO


def take_stdout() -> TextIO:
    """Gives the only way left to write there; all else now goes to standard error.

    It moves the descriptor, since a tool may start a program or call C. And it never moves it
    back, since a tool that has timed out may still be printing from its thread.
    """
    sys.stdout.flush()
    kept = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return open(kept, "w", encoding="utf-8", closefd=False)


def reserve_stdout() -> Callable[[str], None]:
    """The same, for printing lines."""
    return partial(print, file=take_stdout(), flush=True)
