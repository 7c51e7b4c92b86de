"""The result of a check, and helpers for its wording."""

from collections.abc import AsyncIterator
from enum import StrEnum
from typing import NamedTuple

from parl_schemas.errors import ParlError


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str


Check = AsyncIterator[tuple[Level, str]]


async def findings_of(subject: str, check: Check) -> list[Finding]:
    """Runs the check. A ParlError ends it, and becomes its last finding."""
    found = []
    try:
        async for level, text in check:
            found.append(Finding(level, subject, text))
    except ParlError as error:
        found.append(Finding(Level.FAIL, subject, str(error)))
    return found


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if names[5:] else "")
