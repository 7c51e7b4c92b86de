"""Calls written as [TOOL_START:name] {...} [TOOL_END], and their conditions."""

import pytest

from parl_core.plan import ParserState, PlanEnd, PlanStep, feed
from tests.core.plan.support import LIMITS, TOOLS, cause, kinds, lit, parse, ref


def call(name, body="{}"):
    return f"[TOOL_START:{name}] {body} [TOOL_END]"


WEATHER = call("weather", '{"city": "Oslo"}')


def test_calls_are_numbered_in_order_among_prose():
    plan = f"Let's look. {WEATHER} Then\n[CONDITION:temp < 15] " + call("g", '{\n"a": "$1.temp"}')
    assert parse(plan) == [
        PlanStep(1, 1, 1, "weather", {"city": lit("Oslo")}),
        PlanStep(2, 2, 2, "g", {"a": ref(1, "temp")}, ["compare", "<", ref(1, "temp"), lit(15)]),
    ]


def test_a_call_is_out_at_its_end_token():
    state = ParserState()
    assert feed(state, WEATHER[:-1], TOOLS, LIMITS) == []
    assert kinds(feed(state, "]", TOOLS, LIMITS)) == ["step"]


def test_markers_in_a_string_are_text():
    (step,) = parse(call("g", r'{"a": "[TOOL_END] \" [TOOL_START:f] }"}'))
    assert step.args == {"a": lit('[TOOL_END] " [TOOL_START:f] }')}


def test_a_call_needs_no_arguments():
    assert parse("[TOOL_START: locate ][TOOL_END]") == [PlanStep(1, 1, 1, "locate", {})]


def test_the_spellings_mix():
    items = parse(f"5. locate()\n{call('weather')}\n7. finish($6)")
    assert items[1:] == [PlanStep(2, 6, 2, "weather", {"city": ref(1, "city")}), PlanEnd(3, ref(2))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("temp", ref(3, "temp")),
        ("country", ref(2, "country")),
        ("other.x[0]", ref(4, "other", "x", 0)),
        ("$1.temp", ref(1, "temp")),
        ('city in ["]", "b"]', ["compare", "in", ref(2, "city"), lit(["]", "b"])]),
        ("temp] and [CONDITION:wind", ["and", ref(3, "temp"), ref(3, "wind")]),
    ],
)
def test_a_bare_name_is_from_the_nearest_step_that_has_it_else_the_previous(text, expected):
    earlier = WEATHER + call("locate") + WEATHER + call("f")
    *_, guarded, free = parse(f"{earlier}[CONDITION:{text}] So:\n{call('g')}{call('g')}")
    assert guarded.condition == expected
    assert free.condition is None


def test_a_missing_argument_is_implied_only_when_exactly_one_step_offers_it():
    assert parse(call("locate") + call("f") + call("weather"))[2].args == {"city": ref(1, "city")}
    assert "several earlier steps" in cause(parse(call("locate") * 3 + call("weather"))[3])
    assert "needs the argument city" in cause(parse(call("f") + call("weather"))[1])
    assert "needs the argument city" in cause(parse("1. locate()\n2. weather()")[1])


def test_a_name_offered_by_a_bad_call_does_not_fall_back_to_another():
    plan = WEATHER + call("weather", '{"city": 1}') + "[CONDITION:temp]" + call("f")
    assert kinds(parse(plan)) == ["step", "error", "note"]


def test_a_call_never_runs_without_its_bad_condition():
    assert kinds(parse(f"{WEATHER}[CONDITION:temp < 1 {call('f')}")) == ["step", "error", "note"]
    _, error = parse(f"{WEATHER}\n[CONDITION:temp <]\n{call('f')}")
    assert (error.line, error.cause[:16]) == (2, "in the condition")


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (call("wether"), "did you mean weather?"),
        (call("f", "[1]"), "one JSON object"),
        (call("f", '{"a": 1'), "syntax is wrong"),
        (call("f", '{"a": 1, "a": 2}'), "twice"),
        (call("f", '{"a": "$1"}'), "this step itself"),
        ("[TOOL_START] {} [TOOL_END]", "names no tool"),
        ("[TOOL_STRT:f] {} [TOOL_END]", "ends no call"),
        ("[TOOL_START:f] {}", "cut off"),
        ("[TOOL_START:f] {} [TOOL_EN", "cut off"),
        ("So [TOOL_STA", "cut off"),
        ("[CONDITION:true]", "no call follows"),
        ("[CONDITION:temp]" + call("f"), "no earlier step"),
    ],
)
def test_a_malformed_call_says_what_is_wrong(plan, words):
    (item,) = parse(plan)
    assert words in cause(item)


def test_a_call_with_no_end_token_does_not_swallow_the_next():
    error, step = parse("[TOOL_START:f] {} " + call("g"))
    assert "[TOOL_END]" in cause(error)
    assert step == PlanStep(1, 2, 1, "g", {})
