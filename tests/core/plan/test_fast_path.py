"""The short cut for plain lines gives just what the scanner and the parser do."""

import re
from pathlib import Path
from random import Random

import pytest

from parl_core.plan import ParserState, close, feed, parser
from parl_core.plan.fast_path import read_lines
from parl_schemas.catalog import RULES
from parl_schemas.limits import Limits
from tests.core.plan.support import LIMITS, TEXT, TOOLS, catalog, tool

_TOOLS = TOOLS | catalog(*(tool(name, {"a": {}}) for name in ("not", "after", "r")))
_TOOLS |= catalog(
    tool("typed", {"a": {"type": "array", "items": {"type": "array"}}, "b": TEXT}),
    tool("closed", {"a": {}}).model_copy(
        update={"returns": {"title": "T", "type": "object", "properties": {"temp": TEXT}}}
    ),
)
_ATOMS = [
    *("0", "7", "-3", "-0", "-0.0", "1.5", "007", "1.", "1e3", "9" * 18, "9" * 19, "2024-01-01"),
    *("$1", "$2", "$3", "$01", "$1.temp", "$2.a.b", "$1.0", "$1[0]", "$٢", "$9", "true", "x"),
    *('""', '"a, b=c"', '"$1"', '"a\\n"', '"[TOOL_END]"', '"</think> # )"', '"é 天"', "'a'"),
    *('"\ud800"', '"\ufffd"', '"\r"', '"' + "é" * 40 + '"', '"' + "a" * 4090 + '"', "[[1]]"),
    *('"[1]"', '" [[]]"', '"{}"'),
]
_OTHER_LINES = ["", "<think>", "</think>", "[", "]", "[CONDITION: temp > 1]", "<END_OF_PLAN>", "("]


def _plan(random):
    def value():
        if random.random() < 0.25:
            return f"[{', '.join(random.choices(_ATOMS, k=random.randrange(3)))}]"
        return random.choice(_ATOMS)

    lines = []
    for number in range(1, 6):
        name = random.choice(
            ["f"] * 12 + ["typed", "closed"] * 4 + [*_TOOLS, "finish", "join", "nothing"]
        )
        names = random.choices(["", "", "", "a=", "b=", "city=", "in="], k=random.randrange(3))
        number = number if random.random() < 0.95 else 1
        lines.append(
            f"{number}. {name}({random.choice([',', ', ']).join(n + value() for n in names)})"
        )
        if random.random() < 0.08:
            lines.append(random.choice(_OTHER_LINES))
    return [f"{line}\n" for line in lines[:-1]] + [lines[-1] + random.choice(["", "\n"])]


def _read(chunks, limits):
    state = ParserState(rules=RULES)
    items = [item for chunk in chunks for item in feed(state, chunk, _TOOLS, limits)]
    items += close(state, _TOOLS, limits)
    return repr((items, state.ids, state.next_id, state.last, state.producers, state.outputs))


@pytest.mark.parametrize("limits", [LIMITS, Limits(max_step_bytes=80), Limits(max_nesting=1)])
def test_it_changes_no_result(limits, monkeypatch):
    random = Random(1)
    plans = [_plan(random) for _ in range(1500)]
    by_line = [_read(lines, limits) for lines in plans]
    whole = [_read(["".join(lines)], limits) for lines in plans]
    monkeypatch.setattr(parser, "read_lines", lambda *arguments: ([], 0))
    for lines, *quick in zip(plans, by_line, whole, strict=True):
        assert quick == [_read(lines, limits)] * 2, lines


def test_no_pattern_in_the_product_has_a_possessive_group():
    """On Python 3.11.2, which is Debian 12's, one made `f(a=0,x)` read as `f(a=0)`."""
    root = Path(__file__).parents[3]
    folders = ("client", "guest", "infra", "schemas", "services")
    sources = [path for folder in folders for path in (root / folder).rglob("*.py")]
    assert sources
    assert not [path for path in sources if re.search(rb"\)[*?+]\+(?!,;=)", path.read_bytes())]


def test_it_takes_the_usual_lines_and_stops_at_the_first_other():
    usual = '1. weather("Oslo")\n2. f(-1.5, b=[$1.temp, 2], c=[])\n'
    steps, at = read_lines(ParserState(), f"{usual}3. finish($2)\n", TOOLS, LIMITS)
    assert (len(steps), at) == (2, len(usual))
