"""Reserving standard output for `--json` or for MCP, so that nothing else can print there."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TextIO


def take_stdout() -> TextIO:
    """Redirects standard output to standard error, and returns a stream to the original.

    The file descriptor itself is redirected, since a tool may start a program or call C. It is
    never restored, since a tool that has timed out may still be printing from its thread.
    """
    sys.stdout.flush()
    kept = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return open(kept, "w", encoding="utf-8", closefd=False)


def reserve_stdout() -> Callable[[str], None]:
    """Like `take_stdout`, but returns a function that prints a line to the original."""
    return partial(print, file=take_stdout(), flush=True)
