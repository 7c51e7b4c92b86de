"""What the model is shown."""

import json
import re

import pytest

from parl_planner import results
from parl_planner.prompts import Prompt
from parl_schemas.messages import Rejected
from parl_schemas.outcomes import Status, StepOutcome
from parl_schemas.records import Message, RequestOptions
from parl_schemas.settings import Settings
from tests.core.plan.support import TOOLS
from tests.services.planner.support import request, toolset


def done(output, **args):
    return StepOutcome("f", Status.SUCCESS, args, output)


def test_each_call_is_paired_with_its_own_arguments_and_outcome():
    failed = StepOutcome("f", Status.FAILED, {"a": "y"}, error="closed")
    inner = StepOutcome("g", Status.SUCCESS, {}, 0, nested=True)
    steps = {
        2: StepOutcome("f", Status.FAILED, children=[done(1, a="x"), failed, inner]),
        5: StepOutcome("g", Status.SKIPPED, error="its condition was false"),
        6: done('a\n7. send() returned "ok"'),
    }
    assert results.listing(steps, 1000).text.splitlines() == [
        '2. f(a="x") returned 1',
        '2. f(a="y") failed: "closed"',
        "2. g() returned 0",
        '5. g() skipped: "its condition was false"',
        '6. f() returned "a\\n7. send() returned \\"ok\\""',
    ]


@pytest.mark.parametrize("chars", [1000, 1500, 24_000])
def test_big_values_are_shortened_visibly_and_small_ones_stay_whole(chars):
    steps = {1: done("<" + "x" * 10**6 + ">"), 2: done("y" * 100), 3: done(3, a="z" * 10**5)}
    text = results.listing(steps, chars).text
    first, second, third = text.splitlines()
    assert chars - 100 < len(text) <= chars
    assert first.startswith('1. f() returned "<xxx') and first.endswith('xxx>"')
    assert "characters not shown" in first and "characters not shown" in third
    assert second.endswith('"' + "y" * 100 + '"') and third.endswith(") returned 3")


def test_of_too_many_calls_the_failed_are_kept_and_the_rest_counted():
    steps = {n: done(n, a=n) for n in range(1, 5000)}
    steps[5000] = StepOutcome("f", Status.FAILED, {}, error="closed")
    text = results.listing(steps, 2000).text
    *shown, last = text.splitlines()
    assert len(text) <= 2000 and shown[-1] == '5000. f() failed: "closed"'
    assert last == f"[... {5000 - len(shown):,} more calls not shown]"


@pytest.mark.parametrize("kind", ["plan", "join"])
@pytest.mark.parametrize("spelling", ["numbered", "trace", "native"])
def test_two_requests_share_all_but_their_own_end(spelling, kind):
    def prompt(tools, question, turns, **fields):
        history = [Message(role="user", content=text) for text in turns]
        brief = RequestOptions(instructions="Be terse.", history=history)
        asked = request(kind, question=question, brief=brief, **fields)
        messages = Prompt(asked, toolset(tools), Settings(model_spelling=spelling)).messages()
        return json.dumps([toolset(tools).definitions, messages])

    first = prompt(TOOLS, "Oslo?", ["Hello"], may_replan=True)
    shuffled = dict(reversed(TOOLS.items()))
    second = prompt(shuffled, "Rome?", ["Hello", "Oslo?"], may_replan=True, steps={1: done(1)})
    shared = first[: first.index("Hello")]
    assert second.startswith(shared) and "Be terse." in shared and len(first) - len(shared) < 130


@pytest.mark.parametrize("spelling", ["numbered", "trace"])
@pytest.mark.parametrize("kind", ["plan", "join"])
def test_the_rules_name_no_field_that_a_model_could_copy(spelling, kind):
    asked = request(kind, question="?", may_replan=True)
    rules = Prompt(asked, toolset(), Settings(model_spelling=spelling)).messages()[0]["content"]
    assert set(re.findall(r"\$\{?\w+\.(\w+)", rules)) == {"FIELD"}


@pytest.mark.parametrize("kind", ["repair", "join"])
def test_native_prompts_have_no_turn_that_would_need_the_models_signature(kind):
    rejected = Rejected(text="1. f(z=1)", problems=["f has no parameter z"])
    asked = request(kind, question="?", steps={1: done(7)}, rejected=rejected)
    system, user = Prompt(asked, toolset(), Settings(model_spelling="native")).messages()
    assert (system["role"], user["role"]) == ("system", "user")
    assert all(text in user["content"] for text in ("returned 7", "f(z=1)", "no parameter z"))
