"""The bounds on a step's size and depth, and on the parser's own state."""

import pytest

from parl_core.plan import ParserState, PlanStep, close, feed
from parl_schemas.limits import MIB, Limits
from tests.core.plan.support import LIMITS, STATE, TOOLS, cause, kinds, lit, parse, third


def depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


def test_a_step_is_measured_in_bytes():
    limits = Limits(max_step_bytes=11)
    assert kinds(parse('1. f("成都")\n', limits=limits)) == ["step"]
    assert "max_step_bytes (11)" in cause(*parse('1. f("成都a")\n2. f()\n', limits=limits))


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ('1. f("' + "a" * 9000, "max_step_bytes"),
        ("[TOOL_START:f] {" + "\n" * 9000, "max_step_bytes"),
        ("1. f(" + "[" * 9000, "max_nesting"),
    ],
    ids=["string", "lines", "brackets"],
)
def test_a_step_is_refused_before_it_ends_and_nothing_more_is_kept(text, setting):
    state, limits = ParserState(), Limits(max_step_bytes=1000)
    assert setting in cause(*feed(state, text, TOOLS, limits))
    assert feed(state, text + "\n2. f()\n", TOOLS, limits) + close(state, TOOLS, limits) == []
    assert len(STATE.dump_json(state)) < 500


@pytest.mark.parametrize("opening", ["So ", "<think>", "1. f() # "])
def test_long_prose_is_neither_refused_nor_kept(opening):
    state, limits = ParserState(), Limits(max_step_bytes=100)
    items = feed(state, opening + "word " * 20_000, TOOLS, limits)
    assert len(STATE.dump_json(state)) < 5000
    items += feed(state, "</think>\n" if "<" in opening else "\n", TOOLS, limits)
    assert "error" not in kinds(items + feed(state, "2. f()\n", TOOLS, limits))


def test_nesting_counts_the_brackets_of_the_call():
    assert isinstance(third("f(" + "[" * 63 + "]" * 63 + ")"), PlanStep)
    assert "max_nesting (64)" in cause(third("f(" + "[" * 64 + "]" * 64 + ")"))


def test_the_deepest_dict_fits_a_snapshot():
    step = third("f(" + '{"k": ' * 63 + '"a ${1.b}"' + "}" * 63 + ")")
    assert depth(step.args["a"]) < 150


@pytest.mark.parametrize("unit", ["not ", "not (1 or 2 and 3 < ", "-", "1+", "2**"])
@pytest.mark.parametrize("count", [20, 60, 139, 20_000])
def test_a_chain_of_operators_is_shallow_or_refused(unit, count):
    item = third(f"if $1 and {unit * count}1{')' * unit.count('(') * count}: f()")
    assert kinds([item]) == ["error"] or depth(item.condition) < 150


def test_arithmetic_cannot_outgrow_the_step_limit():
    assert "max_step_bytes" in cause(third("f([" + "9**4000," * 300 + "])"))


def test_the_largest_step_can_come_one_character_at_a_time():
    text = "x" * (MIB - 5)
    (step,) = parse(*f'1. f("{text}")\n', limits=LIMITS)
    assert step.args == {"a": lit(text)}
