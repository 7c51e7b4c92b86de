"""What the joiner writes becomes the whole answer, or a further plan, however it is cut."""

import pytest

from parl_schemas.records import RequestOptions
from tests.core.plan.replies import FAMILIES, OPEN_THOUGHTS, THOUGHTS, markups
from tests.core.plan.support import lit, parse
from tests.services.planner.support import Heard


def readings(text, **fields):
    for chunks in ([text], text, *([text[:at], text[at:]] for at in range(len(text)))):
        heard = Heard("join", **fields)
        for chunk in filter(None, chunks):
            heard.reply.text(chunk)
        heard.reply.close(whole=True)
        yield heard


@pytest.mark.parametrize(
    "text",
    [
        "Oslo (12 C) is colder.\n\n[1] and a < b </thin",
        "Replanning is not needed.",
        "Replan your trip: it rains.",
        "No need to Replan: it is open.\nReplan: never\n2. send()",
        '```json\n{"temp": 12}\n```',
        '{"action": "buy", "symbol": "X"}',
        "Action: buy the stock",
        "Thought: a word.",
        "Finish",
        "Re",
        "# **Oslo**",
        "Put it in <thought>tags</thought>, or [THINK] about it.",
        "<response><answer>12</answer></response>",
        "Here is my response: 12 <|end|>",
        "Here is my thought process: it is cold.",
    ],
)
def test_an_answer_is_left_as_it_is(text):
    assert {(heard.text, *heard.switches) for heard in readings(text)} == {(text,)}


@pytest.mark.parametrize(
    "text",
    [
        "Action: Finish({})",
        "Thought: no Replan (I think).\nAction: Finish({})\n<END_OF_RESPONSE>",
        "**Action:** Finish[{}]",
        "Finish({})",
        "<think>Replan: 2. send()</think>\n\n{}",
        "I wonder.\nReplan? No.\n</think>\n{}",
    ],
)
def test_wrapping_and_reasoning_are_taken_off(text):
    answer = "Oslo (12 C) is colder :)\nAction: Replan(no)"
    for heard in readings(text.format(answer)):
        assert (heard.text, heard.switches) in [(answer, []), (answer, [("answer", None)])]


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"thought": "ok", "action": {"response": "Oslo (12 C)"}}\n```',
        '{"action": "Final Answer", "action_input": "Oslo (12 C)"}',
    ],
)
def test_an_answer_in_a_json_wrapper(text):
    assert {heard.text for heard in readings(text)} == {"Oslo (12 C)"}
    assert {heard.text for heard in readings(text, brief=RequestOptions(output_schema={}))} == {
        text
    }


@pytest.mark.parametrize(
    ("text", "reason", "plan"),
    [
        ("Replan: it is closed\n4. f()\n5. join()", "it is closed", "4. f()\n5. join()"),
        ("<think>hm</think>\n**REPLAN:** closed\n4. f()", "closed", "4. f()"),
        ("Replan\n4. f()", None, "4. f()"),
        ("Replan", None, ""),
        ("Replan(closed (today))", "closed (today)", ""),
        ("Thought: hm.\nAction: Replan(closed)", "closed", ""),
        ('{"thought": "hm", "action": {"feedback": "closed"}}', "closed", ""),
    ],
)
def test_a_replan(text, reason, plan):
    for heard in readings(text):
        assert (heard.switches, heard.text) == ([("plan", reason)], plan)


def test_a_thought_that_never_ends_is_no_answer():
    assert {heard.text for heard in readings("<think>Oslo is")} == {""}
    heard = Heard("join")
    heard.reply.text("<thought>Oslo is")
    heard.reply.close(whole=False)
    assert heard.text == ""


@pytest.mark.parametrize("form", THOUGHTS + OPEN_THOUGHTS)
def test_any_models_reasoning_is_taken_off_an_answer_and_a_replan(form):
    assert {heard.text for heard in readings(form.format("Thought: hm", "12 < 13"))} == {"12 < 13"}
    for heard in readings(form.format("Hm.", 'Replan: more\n2. f("</think>")\n')):
        assert heard.switches[-1] == ("plan", "more")
        assert heard.text.startswith('2. f("</think>")\n')


@pytest.mark.parametrize("form", THOUGHTS)
def test_reasoning_that_has_its_start_is_never_streamed(form):
    for heard in readings(form.format("Replan: hm", "Cold.")):
        assert ("".join(token.text for token in heard.tokens), heard.switches) == ("Cold.", [])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reply_that_begins_with_a_call_in_markup_is_a_further_plan(family):
    for heard in readings(markups("f", {"a": 1})[family]):
        assert heard.switches == [("plan", None)]
        assert [step.args for step in parse(heard.text)] == [{"a": lit(1)}]
