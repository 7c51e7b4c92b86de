"""The parts of a numbered step: if, for, after, the endings, numbers and ids."""

import pytest

from parl_core.plan import ParserState, PlanEnd, PlanError, PlanNote, PlanStep, close, feed
from tests.core.plan.support import LIMITS, TOOLS, cause, kinds, lit, parse, ref, third


def test_a_whole_plan_gives_its_steps_in_order():
    plan = """\
1. weather(city="Beijing")
2. if $1.temp < 15: search(keyword="down jacket")
3. for $item in $2.items: g(a=$item.sku)
4. f($3, b=optional($2.headline, "none"))
5. send(body="It is ${1.temp} degrees") after $4
6. join()
"""
    cold = ["compare", "<", ref(1, "temp"), lit(15)]
    body = ["text", lit("It is "), ref(1, "temp"), lit(" degrees")]
    assert parse(plan) == [
        PlanStep(1, 1, 1, "weather", {"city": lit("Beijing")}),
        PlanStep(2, 2, 2, "search", {"keyword": lit("down jacket")}, condition=cold),
        PlanStep(3, 3, 3, "g", {"a": ["item", ["sku"]]}, loop=ref(2, "items")),
        PlanStep(4, 4, 4, "f", {"a": ref(3), "b": ["optional", ref(2, "headline"), lit("none")]}),
        PlanStep(5, 5, 5, "send", {"body": body}, after=[4]),
        PlanEnd(6),
    ]


def test_a_step_is_out_at_its_newline_and_no_end_is_implied():
    state = ParserState()
    assert feed(state, "1. f()", TOOLS, LIMITS) == []
    assert feed(state, "\n", TOOLS, LIMITS) == [PlanStep(1, 1, 1, "f", {})]
    assert close(state, TOOLS, LIMITS) == []


def test_ids_count_from_next_id_whatever_the_numbers_are():
    state = ParserState(next_id=40)
    items = feed(state, "0. f()\n2. nope()\n10. g($0)\n7. g($10) after $0\n", TOOLS, LIMITS)
    assert items[2:] == [
        PlanStep(41, 10, 3, "g", {"a": ref(40)}),
        PlanStep(42, 7, 4, "g", {"a": ref(41)}, after=[40]),
    ]
    assert state.next_id == 43


def test_a_number_used_twice_is_an_error_and_can_no_longer_be_referred_to():
    items = parse("1. f(1)\n1. f(2)\n2. g($1)\n")
    assert kinds(items) == ["step", "error", "note"]
    assert items[1] == PlanError(2, "the number 1 is used twice; give each step its own")


@pytest.mark.parametrize(
    "step",
    ["g($1)", 'g("x $1")', "g() after $1", "if $1: g()", "for $x in $1: g()", "g(optional($1, 0))"],
)
def test_steps_that_need_a_bad_line_are_held_back_and_others_are_not(step):
    items = parse(f"1. nope()\n2. {step}\n3. g($2)\n4. f()\n5. finish($3)\n")
    assert kinds(items) == ["error", "note", "note", "step", "note"]
    assert items[1] == PlanNote(2, "step 2 was not run, as step 1 could not be read")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$1.ok", ref(1, "ok")),
        *(
            (f"$1 {op} $2", ["compare", op, ref(1), ref(2)])
            for op in ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
        ),
        ("$1 is not None", ["compare", "!=", ref(1), lit(None)]),
        ("not $1 or $2 and true", ["or", ["not", ref(1)], ["and", ref(2), lit(True)]]),
        ("len($1.a)>-1", ["compare", ">", ["len", ref(1, "a")], lit(-1)]),
        ('"a: [TOOL_END]" in $1', ["compare", "in", lit("a: [TOOL_END]"), ref(1)]),
        ('$1 == {"a": 1}', ["compare", "==", ref(1), lit({"a": 1})]),
        ("$1: if $2", ["and", ref(1), ref(2)]),
        ("true", lit(True)),
        (
            "0 < $1 <= 9",
            ["and", ["compare", "<", lit(0), ref(1)], ["compare", "<=", ref(1), lit(9)]],
        ),
    ],
)
def test_conditions(text, expected):
    assert third(f"if {text}: f()").condition == expected


def test_if_for_and_after_combine():
    step = third('if $1: for $x in [1, $2]: f($x, "$x.a", "<${x[0]}>", "$xy") after $2, $1, $2')
    assert step == PlanStep(
        3,
        3,
        3,
        "f",
        {
            "a": ["item", []],
            "b": ["item", ["a"]],
            "c": ["text", lit("<"), ["item", [0]], lit(">")],
            "d": lit("$xy"),
        },
        condition=ref(1),
        loop=["list", lit(1), ref(2)],
        after=[2, 1],
    )


def test_an_item_may_be_named_without_a_dollar():
    assert third("for row in $1: g(row.id)").args == {"a": ["item", ["id"]]}


def test_the_call_may_be_on_the_line_after_the_colon():
    assert third("if $1:  # cold\n    f()") == third("if $1: f()")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("join()", PlanEnd(3)),
        ("join($1, $2)", PlanEnd(3)),
        ("finish(null)", PlanEnd(3, lit(None))),
        ("finish(value=$2.a)", PlanEnd(3, ref(2, "a"))),
        ('finish({"x": $1})', PlanEnd(3, ["dict", {"x": ref(1)}])),
    ],
)
def test_endings(text, expected):
    assert third(text) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("if $1 f()", "colon is missing"),
        ("if temp < 3: f()", "temp has no value"),
        ("if $1 + 1 > 2: f()", "arithmetic is for constant numbers"),
        ("if $x: for $x in $1: f()", "$x is neither"),
        ("if 1 < (1 < $1 < 2) < 2: f()", "inside a chain"),
        ("for $x in $1: if $x: f()", "only a call may follow a for"),
        ("for $x in $1: for $y in $x: f()", "only a call may follow a for"),
        ("for $x in 5: f()", "for goes over a list"),
        ("for $1 in $2: f()", "needs a name"),
        ("f() after $3", "this step itself"),
        ("f() after $1.a", "whole steps"),
        ("f() after 1", "whole steps"),
        ("f() after", "text after the call"),
        ("f() to see", "text after the call"),
        ("f(), g()", "exactly one call"),
        ("f(a=1, 2)", "positional argument follows"),
        ("f(1 2)", "syntax is wrong"),
        ("f($1 > 2)", "belong in a condition"),
        ("f(__import__('os'))", "can't be called"),
        ("f(*$1)", "not supported"),
        ("f(**$1)", "not supported"),
        ("f(optional(1, 2))", "optional takes"),
        ("f(len())", "len takes"),
        ("finish()", "one value"),
        ("finish(1, 2)", "one value"),
        ('join("done")', "join takes no values"),
        ("if $1: finish(1)", "always ends the plan"),
    ],
)
def test_a_malformed_step_says_what_is_wrong(text, words):
    assert words in cause(third(text))
