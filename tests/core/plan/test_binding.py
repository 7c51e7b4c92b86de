"""Arguments against a tool's schema."""

import json

import pytest
from jsonschema import Draft202012Validator

from parl_core.plan import PlanError
from tests.core.plan.support import catalog, cause, kinds, lit, parse, third, tool


def test_positional_arguments_follow_the_order_of_the_properties():
    assert third("f(1, 2, d=3)").args == {"a": lit(1), "b": lit(2), "d": lit(3)}


def test_parameters_may_have_names_that_python_refuses():
    step = third('route(from="a", in ="b", after="c", max-stops=1) after $1')
    assert step.args == {"from": lit("a"), "in": lit("b"), "after": lit("c"), "max-stops": lit(1)}
    assert step.after == [1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('wether("Oslo")', "there is no tool named wether; did you mean weather?"),
        ("zzz()", "there is no tool named zzz; use one from the catalog"),
        ('weather(cty="Oslo")', "weather has no parameter cty; did you mean city?"),
        ("weather(zzz=1)", "weather has no parameter zzz; it takes city"),
        ("weather()", "weather needs the argument city; add it"),
        ('weather("a", "b")', "weather got too many positional arguments; it takes city"),
        ('weather("a", city="b")', "weather got the argument city twice; give it once"),
        ("g(a=1, a=2)", "g got the argument a twice; give it once"),
        ("weather(5)", "the argument city of weather must be string, not this integer"),
        ("weather([$1])", "the argument city of weather must be string, not this array"),
    ],
)
def test_a_call_that_does_not_fit_names_its_line_and_cause(text, expected):
    assert third(text) == PlanError(3, expected)


DEFS = {"unit": {"enum": ["c", "f"]}}
VALUES = [None, True, 0, 1, 1.0, 1.5, "c", "x", [], [1], {}]


@pytest.mark.parametrize(
    "rule",
    [
        True,
        {},
        *({"type": name} for name in ("null", "boolean", "integer", "number", "array", "object")),
        {"type": ["string", "null"]},
        {"enum": [1, "c", [1]]},
        {"const": True},
        {"$ref": "#/$defs/unit"},
        {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},
    ],
)
def test_types_and_enums_are_judged_as_json_schema_judges_them(rule):
    spec = tool("t", {"a": rule}, **{"$defs": DEFS})
    validator = Draft202012Validator(spec.parameters)
    for value in VALUES:
        items = parse(f"1. t({json.dumps(value)})", tools=catalog(spec))
        assert kinds(items) == ["step" if validator.is_valid({"a": value}) else "error"], value


def test_a_wrong_choice_lists_the_right_ones():
    (item,) = parse('1. t("k")', tools=catalog(tool("t", {"a": DEFS["unit"]})))
    assert cause(item) == 'the argument a of t must be one of "c", "f", not this string'


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        ({}, "step"),
        ({"additionalProperties": True}, "step"),
        ({"additionalProperties": {"type": "integer"}}, "step"),
        ({"additionalProperties": {"type": "string"}}, "error"),
        ({"additionalProperties": False}, "error"),
        ({"additionalProperties": False, "patternProperties": {"^x": {}}}, "step"),
        ({"properties": {"x": {"$ref": "#/properties/x"}}}, "step"),
        ({"properties": {"x": {"type": 5, "enum": 5, "anyOf": 5}}, "required": True}, "step"),
    ],
)
def test_the_schema_decides_whether_other_arguments_are_allowed(schema, kind):
    spec = tool("t", {}).model_copy(update={"parameters": schema})
    assert kinds(parse("1. t(x=1)", tools=catalog(spec))) == [kind]
