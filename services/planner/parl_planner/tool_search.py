"""Ranks tools by how well their names and descriptions match some text, with SQLite's FTS5."""

import re
import sqlite3
from collections.abc import Iterable
from weakref import finalize

from parl_schemas.tools import ToolSpec

# A word ends where its case changes, as in `getHTTPStatus`.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_MAX_WORDS = 200
_MAX_MATCHES = 128
_WEIGHTS = "4.0, 4.0, 1.0, 0.5"  # Of the columns.


class ToolIndex:
    def __init__(self, tools: Iterable[ToolSpec]) -> None:
        self._tools = list(tools)
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        finalize(self, database.close)
        columns = "name, summary, description, parameters, tokenize='porter unicode61'"
        database.execute(f"CREATE VIRTUAL TABLE tools USING fts5({columns})")
        database.executemany("INSERT INTO tools VALUES (?, ?, ?, ?)", map(_row, self._tools))

    def search(self, text: str) -> list[ToolSpec]:
        """The best match first."""
        words = list(dict.fromkeys(map(str.lower, _WORD.findall(text))))[:_MAX_WORDS]
        if not words:
            return []
        rows = self._database.execute(
            f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, {_WEIGHTS}) LIMIT ?",
            (" OR ".join(f'"{word}"' for word in words), _MAX_MATCHES),
        )
        return [self._tools[row - 1] for (row,) in rows]


def _row(tool: ToolSpec) -> list[str]:
    summary, _, description = tool.description.partition("\n")
    texts = (tool.name, summary, description, " ".join(tool.parameters.get("properties", ())))
    return [" ".join(_WORD.findall(text)) for text in texts]
