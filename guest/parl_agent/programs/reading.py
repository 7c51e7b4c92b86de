"""Finds a program in a model's text, a line at a time, and gives each statement once it is whole.

If the text has code fences, the program is what they hold. Otherwise it is the text itself, less
any prose before and after. Text that is not plainly prose must be Python, since to drop a broken
line would change what the others do.
"""

import ast
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from parl_agent.programs.syntax import FILE, Mistake

_LINE_END = re.compile(r"\r\n?|\n")
_FENCE = re.compile(r"\s*(?:(?:```+|~~~+)\s*([\w+-]*)[^`]*|<(/?code)>\s*)")
_PYTHON = ("python", "python3", "py", "code", "tool_code")
_COMPOUND = re.compile(r"@|(?:if|for|while|try|with|def|class|async)\b|match\b(?!\s*[=.])")
_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_PROSE = re.compile(
    r"\s*(?:[-*>•]\s|\*\*|---|\d+[.)]\s|`|<END_OF|[^\x00-\x7f])"
    r"|[A-Z][\w'\u2019]*(?:[,.:!?]?\s+[\w`*\"']|[.:!?]+\s*$)"
)
_LONG_STRING_START = r"""(?<!\w)[A-Za-z]{0,2}(?P<open>'{3}|"{3})"""
_STRING = r"""(?<!\w)[rbfutRBFUT]{0,2}(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_STRING_ENDS = {quote: re.compile(rf"(?:[^\\]|\\.)*?{quote}") for quote in ("'''", '"""')}


class Markers:
    """What models put around their reasoning and their reply, as the host lists it."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.ends = {start: re.compile(_any_of(ends)) for start, ends in given["reasoning"].items()}
        self.lone_ends = frozenset(given["lone_ends"])
        self.lone_end = re.compile(_any_of(self.lone_ends))
        markers = _any_of([*self.ends, *self.lone_ends, *given["frames"]])
        self.tokens = re.compile(
            rf"(?P<marker>{markers})|{_LONG_STRING_START}|{_STRING}|[][(){{}}#]"
        )


def _any_of(markers: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(markers, key=lambda marker: (-len(marker), marker))))


def _parses(text: str) -> bool:
    try:
        ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    return True


class Statement(NamedTuple):
    tree: ast.stmt
    block: int  # Counts the code fences.


class _Nesting(NamedTuple):
    depth: int = 0
    quote: str = ""  # Of a string that goes on in the next line.
    is_continued: bool = False


class Draft:
    """One try at the program. A fence or the end of reasoning can show that it was only text."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.lines: list[tuple[int, str]] = []
        self.mistake: Mistake | None = None


class Reader:
    def __init__(self, markers: Markers) -> None:
        self._markers = markers
        self._number = 0
        self._reasoning: tuple[int, str] | None = None  # Its line and its marker, while open.
        self._start_over()

    def _start_over(self) -> None:
        self.prose: list[tuple[int, str]] = []
        self.unlabelled: set[int] = set()  # Its lines that are in a fence with no language.
        self._blocks = 0
        self._fence: str | None = None  # "code", "unlabelled" or "other".
        self._begin_draft()

    def _begin_draft(self) -> None:
        self.draft = Draft()
        self._unread: list[tuple[int, str]] = []  # Lines of a statement that may go on.
        self._nesting = _Nesting()
        self._indent: str | None = None
        self._is_broken = self._is_decorated = False
        self._prose_line = 0  # Of prose that came after code, outside any fence.

    def feed(self, text: str) -> None:
        """`text` is whole lines, or the last one."""
        *lines, last = _LINE_END.split(text if self._number else text.removeprefix("\ufeff"))
        for line in [*lines, last] if last else lines:
            self._number += 1
            self._read(line)

    def close(self) -> None:
        self._parse(is_last=True)
        if self._reasoning is not None:
            line, marker = self._reasoning
            self.draft.mistake = Mistake(line, f"the reasoning that {marker} begins never ends")

    def _read(self, line: str) -> None:
        while True:
            if self._reasoning is not None:
                if (end := self._markers.ends[self._reasoning[1]].search(line)) is None:
                    return
                self._reasoning, line = None, line[end.end() :].lstrip()
            nesting, marker = self._scan(line)
            marker = marker or self._end_in_prose(line)
            if marker is None:
                self._take(line, nesting)
                return
            before, line = line[: marker.start()], line[marker.end() :].lstrip()
            if marker[0] in self._markers.lone_ends:
                self._start_over()
            elif before.strip():
                self._read(before)
            if marker[0] in self._markers.ends:
                self._reasoning = self._number, marker[0]

    def _scan(self, line: str) -> tuple[_Nesting, re.Match[str] | None]:
        """What is open after the line, if it is code. And its first marker outside a string."""
        depth, quote, at = self._nesting.depth, self._nesting.quote, 0
        while found := (
            _STRING_ENDS[quote].match(line, at) if quote else self._markers.tokens.search(line, at)
        ):
            at = found.end()
            if quote:
                quote = ""
            elif found["marker"]:
                return self._nesting, found
            elif found[0] == "#":
                return _Nesting(depth), None
            elif found["open"]:
                quote = found["open"]
            elif len(found[0]) == 1:
                depth = max(depth + (1 if found[0] in "([{" else -1), 0)
        return _Nesting(depth, quote, line.endswith("\\")), None

    def _end_in_prose(self, line: str) -> re.Match[str] | None:
        """The end of reasoning, after a # or a quote that was only prose."""
        if (end := self._markers.lone_end.search(line)) is None or self._nesting.quote:
            return None
        if self._fence == "code" or (not self._blocks and self.draft.lines):
            text = line.strip()
            forms = (
                text,
                f"{text} pass",
                f"if 0: pass\n{text} pass",
                f"f({text}\n)",
                f"{{{text}\n}}",
            )
            return None if any(map(_parses, forms)) else end
        return (
            None if not self._blocks and line.lstrip()[0] != "#" and _parses(line.strip()) else end
        )

    def _take(self, line: str, nesting: _Nesting) -> None:
        is_inside = any(self._nesting)
        if not self._nesting.quote and (fence := _FENCE.fullmatch(line)):
            self._on_fence((fence[1] or fence[2] or "").lower())
        elif self._fence != "code" and (self._blocks or self._fence):
            self.prose.append((self._number, line))
            if self._fence == "unlabelled":
                self.unlabelled.add(self._number)
        elif self._fence is None and not is_inside and self._is_prose(line):
            self._parse()
            self.prose.append((self._number, line))
            self._prose_line = self._prose_line or self._number * bool(self.draft.lines)
        else:
            self._on_code(line, is_inside, nesting)

    def _is_prose(self, line: str) -> bool:
        if not _PROSE.match(line) or (self._unread and line[0].isspace()):
            return False
        return not _parses(line.strip()) and (bool(self._prose_line) or " = " not in line)

    def _on_fence(self, label: str) -> None:
        self._parse(is_last=True)
        self._nesting, self._indent = _Nesting(), None
        draft = self.draft
        trees = (node for statement in draft.statements for node in ast.walk(statement.tree))
        if self._fence is not None:
            self._fence = None
        elif self._blocks:
            self._blocks += 1
            self._fence = "code" if label in _PYTHON else "other" if label else "unlabelled"
        elif label and label not in _PYTHON:
            self._fence = "other"
        elif not label and not draft.mistake and any(type(node) is ast.Call for node in trees):
            self._blocks = 1  # This closes the program, whose opening fence was in the prompt.
        else:
            self.prose += draft.lines
            self._begin_draft()
            self._blocks, self._fence = 1, "code"

    def _on_code(self, line: str, is_inside: bool, nesting: _Nesting) -> None:
        self._nesting = nesting
        if not is_inside and line.lstrip()[:1] in ("", "#"):
            self._unread += [(self._number, "")] * bool(self._unread)
            return
        if self._prose_line:
            cause = "this is not Python; put the program in a code fence, and any prose outside it"
            self.draft.mistake = self.draft.mistake or Mistake(self._prose_line, cause)
        if self._indent is None:
            self._indent = line[: len(line) - len(line.lstrip())]
        line = line.removeprefix(self._indent)
        if not is_inside and not line[0].isspace():
            if not (self._is_decorated or _CLAUSE.match(line)):
                self._parse()
            self._is_decorated = line[0] == "@"
        self._unread.append((self._number, line))
        self.draft.lines.append((self._number, line))
        if not any(nesting) and not _COMPOUND.match(self._unread[0][1]):
            self._parse()

    def _parse(self, is_last: bool = False) -> None:
        """Lines that don't parse are kept with all that follow, for Python's own verdict."""
        if not self._unread or (self._is_broken and not is_last):
            return
        text = "\n" * (self._unread[0][0] - 1) + "".join(f"{line}\n" for _, line in self._unread)
        try:
            trees = ast.parse(text, FILE).body
        except SyntaxError as error:
            self._is_broken = True
            if not is_last:
                return
            mistake = Mistake(error.lineno or self._number, f"{type(error).__name__}: {error.msg}")
            self.draft.mistake = self.draft.mistake or mistake
        else:
            self.draft.statements += [Statement(tree, self._blocks) for tree in trees]
        self._unread, self._is_broken = [], False
