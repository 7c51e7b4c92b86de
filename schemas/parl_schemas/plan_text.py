"""Writes values and calls as plan text."""

import json
import re
from collections.abc import Collection
from keyword import iskeyword
from typing import Any
from unicodedata import normalize

NOTE_CHARS = 60  # The most that it takes to say how much of a text is left out.


def as_json(value: Any) -> str:
    """JSON on one line, so that a value can't pose as another line of a prompt or a plan."""
    return json.dumps(value, ensure_ascii=False)


def shorten(text: str, chars: int) -> str:
    """Cuts text to `chars`, keeping its start and its end, and saying how much is missing."""
    if len(text) <= chars:
        return text
    kept = chars - NOTE_CHARS
    head, tail = text[: kept - kept // 4], text[len(text) - kept // 4 :]
    return f"{head} [... {len(text) - kept:,} characters not shown ...] {tail}"


def literal(value: Any) -> str:
    """A value as a plan literal, with dollar signs escaped so that none is read as a reference."""
    return as_json(value).replace("$", "$$")


def keyword(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else as_json(name)


def call(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{keyword(k)}={literal(v)}' for k, v in args.items())})"


def python_names(names: Collection[str], dotted: bool = False) -> dict[str, str]:
    """Each name by the one that a plan in Python uses for it: `from_` for `from`, say."""
    found, taken = dict[str, str](), set(names)
    for name in names:
        parts = (_identifier(part) for part in (name.split(".") if dotted else [name]))
        alias = ".".join(parts)
        while alias in found or (alias != name and alias in taken):
            alias += "_"
        found[alias] = name
    return found


def _identifier(name: str) -> str:
    if not name.isidentifier():
        name = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    return normalize("NFKC", name) + "_" * iskeyword(name)  # As Python reads a name.
