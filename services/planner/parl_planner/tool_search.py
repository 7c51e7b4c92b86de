"""Ranks tools by how well their names and descriptions match some text, with SQLite's FTS5."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable
from weakref import finalize

from parl_schemas.tools import ToolSpec

# A word ends where its case changes, as in `getHTTPStatus`.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each sign counts as one.
_WORD = re.compile(rf"[{_UNSPACED}]|[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z{_UNSPACED}]+")
_LINK = re.compile(r"https?://\S+")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_END_WORDS = 100  # A request may come before or after pasted text.
_MAX_MATCHES = 128

# These are rare in descriptions, so BM25 would take them for important.
_SMALL_WORDS = """
    a about an and any are as at be by can did do does for from had has have how i in into is it its
    just many me most much my of on or our over please s so that the their them there these they
    this to us was we were what when where which who will with you your
"""
# People seldom use the verbs by which tools are named.
_VERBS = {
    "get": "show what who where when how fetch read look check",
    "list": "show what which who any all many",
    "create": "add make new open start save put post write publish",
    "update": "change edit set close rename move mark",
    "delete": "remove drop rid erase",
    "search": "find look",
}
_IGNORED = frozenset(_SMALL_WORDS.split())
# BM25 marks a long text down, so a long description must not share a table with the name.
_WEIGHTS = {"titles": 1.0, "details": 0.5}


class ToolIndex:
    def __init__(self, tools: Iterable[ToolSpec]) -> None:
        self._tools = list(tools)
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        finalize(self, database.close)
        for table, text in zip(_WEIGHTS, (_title, _details), strict=True):
            database.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, tokenize=porter)")
            rows = ([" ".join(_words(text(tool)))] for tool in self._tools)
            database.executemany(f"INSERT INTO {table} VALUES (?)", rows)

    def search(self, text: str) -> list[ToolSpec]:
        """The best match first."""
        said = _words(text)
        said = said[:_END_WORDS] + said[-_END_WORDS:]
        words = [word for word in said if word not in _IGNORED]
        words += [verb for verb, like in _VERBS.items() if not {*like.split()}.isdisjoint(said)]
        query, scores = " OR ".join(f'"{word}"' for word in dict.fromkeys(words)), Counter[int]()
        for table, weight in _WEIGHTS.items() if words else ():
            found = f"SELECT rowid, -rank * ? FROM {table} WHERE {table} MATCH ?"
            scores.update(dict(self._database.execute(found, (weight, query))))
        return [self._tools[row - 1] for row, _ in scores.most_common(_MAX_MATCHES)]


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text, maxsplit=1)[0]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_LINK.sub(" ", text))]


def _title(tool: ToolSpec) -> str:
    return f"{tool.name} {first_sentence(tool.description)}"


def _details(tool: ToolSpec) -> str:
    return " ".join([tool.description, *tool.parameters.get("properties", ())])
