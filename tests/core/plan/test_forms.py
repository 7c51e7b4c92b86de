"""Calls that are not numbered lines: nested, unnumbered and in JSON."""

import json

import pytest

from parl_core.plan import ParserState, feed
from tests.core.plan.support import LIMITS, TOOLS, cause, kinds, lit, parse, ref, third

TWO = [(1, "f", {"a": lit("Hull")}), (2, "g", {"a": lit("Cork")})]
HULL, CORK = (
    '{"name": "f", "arguments": {"a": "Hull"}}',
    '{"name": "g", "arguments": {"a": "Cork"}}',
)


def calls(plan):
    return [(step.number, step.tool, step.args) for step in parse(plan)]


@pytest.mark.parametrize(
    "plan",
    [
        '[f(a="Hull"), g(a="Cork")]',
        '```python\n[\n  f(a="Hull"),\n  g("Cork"),\n]\n```',
        'f("Hull")\ng("Cork")',
        '- `f("Hull")`\nAction: g("Cork")',
        f"[{HULL}, {CORK}]",
        f"Here it is:\n```json\n[\n{HULL},\n{CORK}\n]\n```\nDone.",
        f'{{"thought": "two ports", "plan": [{HULL}, {CORK}]}}',
        f"{HULL}\n{CORK}",
        f"<tool_call>\n{HULL}\n</tool_call>\n<tool_call>{CORK}</tool_call>",
        f"[TOOL_CALLS] [{HULL}, {CORK}]",
        json.dumps([json.loads(HULL), {"tool": "g", "args": ["Cork"]}], indent=2),
        json.dumps(
            {
                "tool_calls": [
                    {"type": "function", "function": {"name": "f", "arguments": '{"a": "Hull"}'}},
                    {"type": "function", "function": {"name": "g", "arguments": '{"a": "Cork"}'}},
                ]
            }
        ),
    ],
)
def test_two_calls_in_any_form(plan):
    assert calls(plan) == TWO
    assert parse(*plan) == parse(plan)


@pytest.mark.parametrize("start", ['[f(a="Hull"), g(', f"[{HULL}, ", f'{{"steps": [{HULL}'])
def test_a_listed_call_is_out_before_its_list_ends_and_a_cut_list_is_an_error(start):
    assert kinds(feed(ParserState(), start, TOOLS, LIMITS)) == ["step"]
    assert "cut off" in cause(parse(start)[1])


def test_labels_are_references():
    plan = [
        {"name": "f", "arguments": {"a": 1}, "label": "$var_1"},
        {"name": "weather", "arguments": {"city": "$var_1.result$"}, "label": "$var_2"},
        {"name": "f", "arguments": {"a": "$var_2.temp$", "b": "at $var_1$!"}},
    ]
    _, second, last = parse(json.dumps(plan))
    assert second.args == {"city": ref(1)}
    assert last.args == {"a": ref(2, "temp"), "b": ["text", lit("at "), ref(1), lit("!")]}
    assert "no earlier step's label" in cause(*parse(json.dumps(plan[1:2])))


def test_a_nested_call_comes_first():
    inner, outer, after = parse("1. f(g(3).x, b=2)\n2. g($1)")
    assert (inner.tool, inner.nested, inner.args) == ("g", True, {"a": lit(3)})
    assert outer.args == {"a": ref(inner.id, "x"), "b": lit(2)}
    assert after.args == {"a": ref(outer.id)}


def test_a_nested_call_shares_its_steps_condition_and_order():
    *_, inner, outer = parse("1. f()\n2. f()\n3. if $1: f(send(1)) after $2")
    assert (inner.condition, inner.after) == (outer.condition, outer.after) == (ref(1), [2])


def test_a_bad_step_runs_none_of_its_nested_calls():
    assert "no parameter" in cause(third("g(a=send(1), z=2)"))
    assert kinds([third("if $1 or send(1): f()")]) == ["error"]
