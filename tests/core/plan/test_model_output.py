"""What surrounds the steps in text that models write and people save."""

import pytest

from parl_core.plan import PlanEnd, PlanNote, PlanStep
from tests.core.plan.support import cause, kinds, lit, parse


@pytest.mark.parametrize(
    "plan",
    [
        "1) f(1)",
        "1.f(1)",
        "1. f (1)",
        "**1.** f(1)",
        "**1**. **f(1)**",
        "1. `f(1)`",
        " \t1.\tf(1)\t",
        "- Step 1: f(1);",
        "1. f(1)  # it's (UTC [TOOL_END] g()",
        "1. f(  # why)\n  1,\n)",
        "1. f(1)<END_OF_PLAN>",
        "1. f(1) [END_OF_PLAN]",
        "1. f(1) <END_OF_PL",
        "<plan>1. f(1)</plan>",
        "\ufeff1. f(1)\r\n\r\n",
        "<think>1. g()</think>1. f(1)",
        "1. f(1) <think>\n2. g()\n[TOOL_START:g][TOOL_END]</think>",
    ],
)
def test_styles_of_one_step(plan):
    assert parse(plan) == [PlanStep(1, 1, 1, "f", {"a": lit(1)})]


def test_prose_fences_and_a_misspelt_end_marker_are_passed_over():
    plan = " for now.\nThought: I'd use f(x).\n```python\n1. f()\n2. join()<END_OFPLAN>\n```\nDone"
    assert parse(plan) == [PlanStep(1, 1, 4, "f", {}), PlanEnd(5)]


def test_a_saved_file_reads_like_a_clean_one():
    clean = 'Title\n\n1. f("""a\nb""",\n2)\n2. finish($1)\n'
    assert parse("\ufeff" + clean.replace("\n", "\r\n").rstrip()) == parse(clean)
    assert kinds(parse(clean)) == ["step", "end"]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "1. First, look at the weather (it's cold).",
        "1. Paris (France) is far",
        "1. search the web",
        "2. if it costs $5, stay home",
        "3. for now: nothing",
        "3.5 is enough",
        "Step(s)",
        'The answer was {"name": "Ada"}',
    ],
)
def test_plain_prose_is_prose(line):
    assert parse(f"{line}\n1. join()") == [PlanEnd(2)]


@pytest.mark.parametrize("name", ["sea.tide", "read_q3-report.pdf", "get\\_tide", "天气"])
def test_odd_tool_names(name):
    assert parse(f"1. {name}()\n2. if $1: {name}()")[1].tool == name.replace("\\", "")


def test_steps_after_the_end_are_errors_and_a_second_ending_is_a_note():
    end, *errors = parse('1. join()\nBye.\n2. send("x")\nf()\n')
    assert (end, [error.line for error in errors]) == (PlanEnd(1), [3, 4])
    assert "goes on after its end" in cause(errors[0])
    assert kinds(parse("1. f()\n<END_OF_PLAN>\n2. send()")) == ["step", "error"]
    note = PlanNote(2, "a step after the end of the plan was not run")
    assert parse("1. finish(1)\n2. join()") == [PlanEnd(1, lit(1)), note]
    assert kinds(parse("I end with <END_OF_PLAN>\n1. f()")) == ["step"]


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ("<think>\n1. f()\n", "never closed"),
        ("- nope(1)", "no tool named nope"),
        ("x = f(1)", "no usable number"),
        ("if $1: f()", "has no number"),
        ("  after $1", "apart from its step"),
        ("Here it is: 1. f(1)", "inside other text"),
        ('I will use {"name": "f", "arguments": {}} now', "inside other text"),
        ('{"name": "f", "arguments": {}, "if": false}', "is not understood"),
        ("1. Call f(1)", "looks like a step"),
        ('1. weather {"city": "Oslo"}', "looks like a step"),
        ("1. join\n", "looks like a step"),
        ('1. x = nope("a")', "looks like a step"),
    ],
)
def test_what_looks_like_a_step_is_never_dropped_in_silence(plan, words):
    (item,) = parse(plan)
    assert item.line == 1
    assert words in cause(item)


def test_a_lone_think_end_voids_what_came_before_it_even_the_end():
    items = parse("1. send()\n2. join()\n</think>\n1. f()\n2. g($1)")
    assert kinds(items) == ["step", "end", "discard", "step", "step"]
    assert items[-1].args["a"][1] == items[-2].id != items[0].id


def test_a_step_cut_off_anywhere_before_its_bracket_closes_is_an_error():
    step = '2. if len($1.a) > 1: send(body=["Hello", {"b": 1}])'
    for end in range(2, len(step)):
        assert kinds(parse("1. f()\n" + step[:end])) == ["step", "error"], step[:end]
    assert "cut off" in cause(*parse('1. send(body="Hel'))


@pytest.mark.parametrize("line", ["1. f(1", '1. f("a)', "1. f(1))", "1. f([1)", "1. if true:"])
def test_a_broken_line_does_not_swallow_the_next(line):
    items = parse(f"{line}\n2. g()\n")
    assert kinds(items) == ["error", "step"]
    assert items[0].line == 1
