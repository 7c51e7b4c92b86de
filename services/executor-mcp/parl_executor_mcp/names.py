"""Selects a server's tools by `include` and `exclude`, and names them for plans."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from zlib import crc32

from parl_executor_mcp.tables import ServerTable
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.tools import PLAN_WORDS

_LONGEST = 128


def choose(offered: list[str], table: ServerTable) -> list[str]:
    def matching(key: str, patterns: list[str]) -> set[str]:
        matched = set()
        for pattern in patterns:
            found = [name for name in offered if name == pattern or fnmatchcase(name, pattern)]
            if not found:  # A misspelt `exclude` would let in what it was meant to keep out.
                hint = suggest(pattern, offered)
                raise ConfigError(f"{key}: the server has no tool named {pattern}{hint}")
            matched.update(found)
        return matched

    if not offered:
        raise ConfigError("the server has no tools")
    for name in table.tools:
        if name not in offered:
            raise ConfigError(f"tools.{name}: the server has no such tool{suggest(name, offered)}")
    included = set(offered) if table.include is None else matching("include", table.include)
    chosen = included - matching("exclude", table.exclude)
    if not chosen:
        raise ConfigError("include and exclude leave no tool")
    return [name for name in offered if name in chosen]


def legal_names(names: list[str], prefix: str) -> dict[str, str]:
    """The names don't depend on the list's order, so every executor arrives at the same ones."""
    sanitized = {name: _sanitize(prefix + name) for name in names}
    uses = Counter(sanitized.values())
    for name, legal in sanitized.items():
        if len(legal) > _LONGEST or (uses[legal] > 1 and legal != prefix + name):
            sanitized[name] = f"{legal[: _LONGEST - 9]}_{crc32(name.encode()):08x}"
    return sanitized


def _sanitize(name: str) -> str:
    name = re.sub(r"[^\w.\-]", "_", name)
    if name in PLAN_WORDS:
        return f"{name}_tool"
    return name if re.match(r"[^\W\d]", name) else f"tool_{name}"
