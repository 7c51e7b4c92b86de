"""The exceptions that users see, and those that their tools raise."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

from parl_schemas.base import ID_PATTERN

_INVISIBLE = {
    r"^```": "a code fence; remove it",
    r"[^\S \t\r]|[\u200b\ufeff]": "U+{code:04X}; type a plain space in its place",
    r"[\u2018\u2019\u201c\u201d]": "a curly quote; type a straight one",
    r"^ *(?://|/\*)": "a comment in JavaScript's style; remove it",
    r"^ *\t": "a tab; indent with spaces",
}


class ParlError(Exception):
    """Something PARL could not do. The message is one line that says what to do about it."""


class ConfigError(ParlError, ValueError):
    """A setting, a tool's declaration or a request is wrong."""


class Unreachable(ParlError, ConnectionError):
    """A server or a service did not answer."""


class UnknownRun(ParlError, LookupError):
    """No run has this request_id, or it is older than `retention_ms`."""


class UnknownAgent(ParlError, LookupError):
    """No agent of this name is deployed, or it has no such version."""


class OverQuota(ParlError):
    """The tenant is over a quota, or the engine is too far behind. Nothing was submitted."""

    def __init__(self, message: str, retry_after_ms: int = 1000) -> None:
        super().__init__(message)
        self.retry_after_ms = retry_after_ms


class Conflict(ParlError, ValueError):
    """The request contradicts the state of the run that it names."""


class ToolError(Exception):
    """Raised by a tool. With `retry_after_ms`, any further attempt waits at least that long."""

    retry_after_ms: int | None = None

    def __init__(self, *args: object, retry_after_ms: int | None = None) -> None:
        super().__init__(*args)
        self.retry_after_ms = retry_after_ms


class NotApplied(ToolError):
    """Raised by a tool: nothing happened, so another attempt is safe."""


class PermanentError(Exception):
    """Raised by a tool: it failed for good, and another attempt would not help."""


class Refused(PermanentError, NotApplied):
    """Raised by a tool: it failed for good, and none of it happened. A batch is then split."""


class BadOutput(Exception):
    """Raised by a tool: it succeeded, but its result can't be read or is too large."""


def explain(error: ValidationError) -> str:
    """A validation error on one line, without the values, which may be secret or huge."""
    problems = []
    for item in error.errors(include_url=False)[:5]:
        where = ".".join(map(str, item["loc"]))
        what = item["msg"].removeprefix("Value error, ")
        if item.get("ctx", {}).get("pattern") == ID_PATTERN:
            what = "it can't be empty, or hold a line break or another control character"
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)


def invisible_cause(text: str, error: str, *, tabs: bool = True) -> str:
    """A suffix for a parse error, naming a hard-to-see character that pasting may have brought in.

    The line before the error's is checked too. `tabs` says whether the format allows tabs.
    """
    if found := re.search(r"line (\d+)", error):
        lines = text.split("\n")[: int(found[1])]
        for number in range(len(lines), max(len(lines) - 2, 0), -1):
            for pattern, what in _INVISIBLE.items():
                if (odd := re.search(pattern, lines[number - 1])) and not (tabs and "\t" in odd[0]):
                    return f"; line {number} has {what.format(code=ord(odd[0][0]))}"
    return ""


def suggest(name: str, known: Iterable[str]) -> str:
    """A "; did you mean ...?" suffix with the closest known word, or "" if none is close."""
    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def describe_error(error: BaseException) -> str:
    """The exception's class and message. It may be a user's exception, whose `__str__` raises."""
    try:
        text = str(error)
    except BaseException:
        text = "(its message can't be read)"
    return f"{type(error).__name__}: {text}".removesuffix(": ")
