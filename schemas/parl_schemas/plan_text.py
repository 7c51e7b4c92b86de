"""Writes values and calls as plan text."""

import json
from typing import Any


def as_json(value: Any) -> str:
    """JSON on one line, so that a value can't pose as another line of a prompt or a plan."""
    return json.dumps(value, ensure_ascii=False)


def literal(value: Any) -> str:
    """A value as a plan literal, with dollar signs escaped so that none is read as a reference."""
    return as_json(value).replace("$", "$$")


def keyword(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else as_json(name)


def call(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{keyword(k)}={literal(v)}' for k, v in args.items())})"
