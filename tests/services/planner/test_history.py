"""Fitting a thread's turns to a size."""

from itertools import pairwise

import pytest

from parl_planner import history
from parl_planner.prompts import Prompt
from parl_schemas.codec import encode
from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import Status
from parl_schemas.settings import Settings
from parl_schemas.threads import Turn, TurnCall
from tests.core.machine.driver import start
from tests.services.planner.support import toolset


def turn(number, size=400):
    calls = [TurnCall(1, "look", Status.SUCCESS, {"n": number}, "r" * size)]
    calls += [TurnCall(2, "pay", Status.SUCCESS, {"n": number}, "paid", write=True)] * (
        number % 5 == 0
    )
    words = {"question": f"question {number}", "answer": f"answer {number}", "calls": calls}
    return Turn(request_id=str(number), thread="t", status="SUCCESS", **words)


def shown(turns, chars):
    return "\n".join(part for one in history.fit(turns, chars).exchanges for part in one)


def test_the_oldest_turns_lose_their_reads_then_their_words_and_their_writes_last():
    turns = list(map(turn, range(60)))
    assert "look(n=0)" in shown(turns[:5], 4000)
    for count, gone, kept in ((12, "look(n=0)", "question 0"), (40, "question 0\n", "pay(n=0)")):
        text = shown(turns[:count], 4000)
        assert gone not in text and kept in text and f"look(n={count - 1})" in text
    assert history.fit(turns, 2000).is_partial and "pay(n=55)" in shown(turns, 2000)


@pytest.mark.parametrize("size", [10, 5000, 1_000_000])
def test_it_fits_whatever_the_turns_hold(size):
    turns = [turn(number, size).model_copy(update={"answer": "a" * size}) for number in range(30)]
    assert all(len(shown(turns[:count], 4000)) <= 4000 for count in (1, 2, 7, 30))


@pytest.mark.parametrize(
    ("spelling", "kind"), [("numbered", "plan"), ("numbered", "join"), ("native", "plan")]
)
def test_most_prompts_begin_with_all_of_the_one_before(spelling, kind):
    request = PlanRequest(request_id="r", round=1, kind=kind, catalog="", question="NOW")
    turns, starts = list(map(turn, range(120))), []
    for count in range(1, 121):
        thread = history.fit(turns[:count], 24_000)
        prompt = Prompt(request, toolset(), Settings(model_spelling=spelling), (), thread)
        text = "\n".join(message["content"] for message in prompt.messages())
        starts.append(text[: text.index(f"answer {count - 1}")])
    assert sum(not later.startswith(earlier) for earlier, later in pairwise(starts)) <= 8


def test_a_turn_of_any_run_fits_in_a_record_and_keeps_its_writes():
    run = start(f'1. for $n in {list(range(100))}: echo("{"é" * 3000}")\n2. send(7) after $1')
    outcome = run.run_tools().outcome.model_copy(update={"thread": "t", "answer": "\x01" * 10**6})
    kept = Turn.of(outcome, run.machine.catalogs.current)
    assert (
        len(encode(kept)) < 512_000 and kept.calls_left_out and kept.calls[-1].args == {"value": 7}
    )
