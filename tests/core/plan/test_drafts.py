"""A draft in a model's reasoning is never the plan."""

import pytest

from parl_core.plan import PlanDiscard
from tests.core.plan.replies import HOTEL, OPEN_THOUGHTS, THOUGHTS
from tests.core.plan.support import cause, kinds, lit, parse

DRAFT, PLAN = '1. book("draft")\n2. join()', '1. book("loft")\n2. join()'


def read(text, **options):
    items = parse(text, tools=HOTEL, **options)
    assert parse(*text, tools=HOTEL, snapshots=True, **options) == items
    return items


@pytest.mark.parametrize("form", THOUGHTS)
def test_reasoning_is_passed_over(form):
    step, _ = items = read(form.format(DRAFT, PLAN))
    assert (kinds(items), step.args) == (["step", "end"], {"room": lit("loft")})


@pytest.mark.parametrize(
    ("form", "draft"),
    [
        *((form, draft) for form in OPEN_THOUGHTS for draft in (DRAFT, "So <function=book> it is")),
        *((form, '1. book("draft", ') for form in OPEN_THOUGHTS[:-1]),
    ],
)
def test_an_end_with_no_start_withdraws_what_came_before(form, draft):
    *_, void, step, _ = items = read(form.format(draft, PLAN))
    assert isinstance(void, PlanDiscard) and void.marker in form
    assert (kinds(items)[-2:], step.args) == (["step", "end"], {"room": lit("loft")})


def test_only_its_own_end_closes_reasoning():
    assert kinds(read(f"[THINK]not </think>\n{DRAFT}\n[/THINK]\n1. join()")) == ["end"]
    assert cause(*read(f"[THINK]\n{DRAFT}")).endswith("end it with [/THINK]")


def test_a_marker_in_an_argument_is_text():
    room = "[THINK] </thought> <function=book> ◁/think▷"
    (step,) = read(f'1. book("{room}")')
    assert step.args == {"room": lit(room)}


@pytest.mark.parametrize(
    "text",
    [
        f"<hmm>\n{DRAFT}\n</hmm>\n{PLAN}",
        '<ponder>\n1. book("draft")\n</ponder>\n2. book("loft")',
        f"((hm))\n{DRAFT}\n((/hm)) {PLAN}",
        f"{DRAFT}\nNo, on reflection:\n1. join()",
        f'{DRAFT}\n---\n<tool_call>{{"name": "book", "arguments": {{"room": "loft"}}}}</tool_call>',
        '<scratchpad>\nbook("draft")\n</scratchpad>\nbook("loft")',
        '[think]\n[TOOL_START:book] {"room": "draft"} [TOOL_END]\n[/think]\nrooms()',
    ],
)
def test_a_draft_in_unknown_markers_is_an_error(text):
    assert "draft" in cause(read(text)[2 if "join" in text else 1])


def test_unknown_markers_around_prose_do_no_harm():
    assert kinds(read(f"<analysis>Hm.</analysis>\n{PLAN}\n<reflection>\nOK\n</reflection>")) == [
        *("step", "end")
    ]


@pytest.mark.parametrize("start", ["<think>", ""])
def test_a_reply_whose_only_calls_are_in_its_reasoning_is_an_error(start):
    thought = f"{start}\n<function=book><parameter=room>a</parameter></function>\n</think>\n"
    assert "only calls are inside the reasoning" in cause(read(thought)[-1])
    for decision in ("No room is needed.", "1. join()"):
        assert "error" not in kinds(read(thought + decision))


def test_a_step_that_is_commented_out_is_not_run():
    (step,) = read('# 1. book("old")\n#book("older")\n### 2. rooms()')
    assert step.tool == "rooms"
    assert "no step makes it" in cause(*read('# 1. book("loft")'))


def test_the_first_rules_read_a_plan_as_they_did():
    assert kinds(read(f"[THINK]\n{DRAFT}\n[/THINK]\n{PLAN}", rules=1)) == [
        *("step", "end", "note", "note")
    ]
