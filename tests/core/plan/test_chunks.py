"""Neither the cuts between chunks nor a snapshot between them changes the result."""

import json
import random
from dataclasses import asdict
from itertools import combinations, pairwise

import pytest

from parl_core.plan import PlanStep
from parl_core.plan.scanner import WINDOW
from parl_schemas.limits import Limits
from tests.core.plan.support import kinds, lit, parse

PLANS = [
    '\ufeffGo\r\n1. f("成\\"\\ud83d\\ude00")\r\n2. if $1.a<2: g("${1}!") after $1\r\n3. join()',
    "<think>1. g()</think>**1.** f( # (\n'''a\n''')\n2. finish($1)<END_OFPLAN>\n3. g()",
    '[TOOL_START:locate][TOOL_END][CONDITION:city][TOOL_START:g]{"a":"[TOOL_END]"}[TOOL_END]',
    '1. f("\ufffd")\n2. f("\ud800")\n3. g($2)\n4. f(1\ng()\n4. f()\n5. f("cut',
    '{"plan": [{"name": "g", "label": "$x"}, {"tool": "f", "args": ["$x.a$"]}]}\n[g(g()), f()]',
    '[THINK]f()[/THINK]<function=g>\n<parameter=a>\n"\n</parameter></function>So g(2).\n2、f()',
    'g()◁/think▷[TOOL_CALLS]g[ARGS]{"a": "}"}<|channel|>x to=f<|message|><|call|>[f()], g()',
]
PIECES = [
    *"()[]{}\"'\\,:=#$.<>*-` \n\r\t\0é\ud800",
    *("\n1. ", "\n2. ", "\n3. f(", "\n4. g($1)\n", "f(", "send(", "join()", "finish(", '"""'),
    *("if ", "for $x in ", " after ", " not ", " and ", " in ", "len(", "optional(", "a=", "$x"),
    *("$1", "${1}", "$$", "1", "1e", "**", "\\u", "null", "temp", "<think>", "</think>"),
    *("[TOOL_START:f]", "[TOOL_END]", "[CONDITION:", "<END_OF_PLAN>", '{"a": ', '"x"'),
    *('{"name": "f", "arguments": ', "<tool_call>", "\n[", "g(g(", '"$x$"', "```json\n"),
    *("[THINK]", "[/THINK]", "<function=f>", "<parameter=a>", "</parameter>", "</function>"),
    *(
        "[TOOL_CALLS]",
        "[ARGS]",
        "<arg_key>",
        "</tool_call>",
        "<f>",
        "</scratchpad>",
        "\n# ",
        '"[1]"',
    ),
]


def cut(text, places):
    return [text[start:end] for start, end in pairwise([0, *places, len(text)])]


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize(
    "plan", PLANS, ids=["numbered", "styled", "trace", "broken", "lists", "tags", "markup"]
)
def test_single_double_and_one_character_cuts(plan, snapshots):
    whole = parse(plan)
    assert "step" in kinds(whole)
    assert parse(*plan, snapshots=snapshots) == whole
    for count in (1,) if snapshots else (1, 2):
        for places in combinations(range(len(plan)), count):
            assert parse(*cut(plan, places), snapshots=snapshots) == whole, places


def test_every_way_to_cut_a_short_plan():
    plan = '1. f("\\"")\r\n2.'
    whole = parse(plan)
    assert kinds(whole) == ["step", "error"]
    for count in range(len(plan)):
        for places in combinations(range(1, len(plan)), count):
            assert parse(*cut(plan, places)) == whole, places


def test_a_window_may_end_anywhere_in_a_long_line():
    tail = (
        '\\"\\\\", "b": """ " """} [TOOL_END] <think> [TOOL_END] </think>[TOOL_START:g][TOOL_END]'
    )
    for size in range(WINDOW - 400, WINDOW + 10):
        plan = '[TOOL_START:f] {"a": "' + "x" * size + tail
        expected = [
            PlanStep(1, 1, 1, "f", {"a": lit("x" * size + '"\\'), "b": lit(' " ')}),
            PlanStep(2, 2, 1, "g", {}),
        ]
        assert parse(plan) == parse(*cut(plan, [size]), snapshots=True) == expected
        for before in ("x" * size + " ", "<think>" + "x" * size + "</think>"):
            assert kinds(parse(before + "[TOOL_START:g][TOOL_END]")) == ["step"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_random_text_never_raises_and_never_depends_on_its_cuts(seed):
    rng = random.Random(seed)
    for _ in range(1000):
        pieces = list(rng.choice(PLANS)) if rng.random() < 0.5 else ["1. f()\n2. f(", ")\n"]
        for _ in range(rng.randint(1, 8)):
            pieces.insert(rng.randint(1, len(pieces) - 1), rng.choice(PIECES))
        text = "".join(pieces)
        limits = rng.choice([Limits(), Limits(max_step_bytes=20, max_nesting=2)])
        whole = parse(text, limits=limits)
        chunks = cut(text, sorted(rng.choices(range(len(text)), k=4)))
        assert parse(*chunks, limits=limits, snapshots=True) == whole, text
        json.dumps([asdict(item) for item in whole], allow_nan=False, ensure_ascii=False).encode()
