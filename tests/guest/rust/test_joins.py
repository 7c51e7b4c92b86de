"""Calls that run in parallel, and the cancelling of those that nothing waits for any more."""

import pytest

from tests.guest.rust.driver import call, called, cancelled, failed, ok, script

A, B, C = call("a"), call("b"), call("c")


def then_wait(intent):
    """An ending cancels everything without a word, so the run must go on for cancels to show."""
    return script(intent, call("last"))


@pytest.mark.parametrize("join", ["join!", "join_all"])
def test_a_join_starts_all_and_keeps_their_order_and_errors(probe, join):
    agent = probe.start({"do": join, "steps": [A, B]})
    assert agent.commands == [called(1, "a"), called(2, "b")]
    assert agent.answer(failed(2, "down")) == []
    agent.answer(ok(1, "A"))
    assert agent.output == [{"ok": "A"}, {"error": "down", "kind": "Failed"}]


def test_try_join_gives_every_output(probe):
    agent = probe.start({"do": "try_join!", "steps": [A, B, C]})
    agent.answer(ok(3, "C"), ok(1, "A"))
    agent.answer(ok(2, "B"))
    assert agent.output == {"ok": ["A", "B", "C"]}


def test_try_join_cancels_the_rest_at_the_first_error(probe):
    agent = probe.start(then_wait({"do": "try_join!", "steps": [A, B, C]}))
    assert agent.answer(ok(1), failed(2, "down")) == [cancelled(3), called(4, "last")]
    agent.answer(ok(4))
    assert agent.output[0] == {"error": "down", "kind": "Failed"}


def test_try_join_all_fails_without_waiting_for_the_rest(probe):
    agent = probe.start({"do": "fan", "tool": "t", "n": 3})
    assert agent.answer(failed(2, "down")) == [{"op": "fail", "error": "down"}]


def test_a_branch_goes_on_while_another_waits(probe):
    agent = probe.start({"do": "all", "steps": [A, script(B, C)]})
    assert agent.answer(ok(2, "B")) == [called(3, "c")]
    agent.answer(ok(3, "C"), ok(1, "A"))
    assert agent.output == ["A", ["B", "C"]]


def test_a_join_of_nothing_ends_at_once(probe):
    assert probe.start({"do": "all", "steps": []}).output == []


def test_a_race_cancels_the_losers_and_ignores_their_late_results(probe):
    agent = probe.start(then_wait({"do": "race", "steps": [A, B, C]}))
    assert agent.answer(ok(2, "B")) == [cancelled(1), cancelled(3), called(4, "last")]
    agent.answer(ok(1, "A"), ok(4))
    assert agent.output[0] == "B"


def test_of_two_results_in_one_turn_the_earlier_wins_a_race(probe):
    agent = probe.start(then_wait({"do": "race", "steps": [A, B]}))
    assert agent.answer(ok(2, "B"), ok(1, "A")) == [called(3, "last")]
    agent.answer(ok(3))
    assert agent.output[0] == "B"


def test_futures_of_different_types_can_race(probe):
    agent = probe.start({"do": "race!", "steps": [A]})
    assert [command["op"] for command in agent.commands] == ["call", "ask"]
    agent.answer(ok(2, "the model"))
    assert agent.output == "the model"


def test_a_call_dropped_in_the_turn_that_made_it_is_never_sent(probe):
    agent = probe.start(then_wait({"do": "race", "steps": [call("pay"), {"do": "clock"}]}))
    assert agent.commands == [called(2, "last")]


def test_a_timeout_cancels_its_call(probe):
    agent = probe.start(then_wait({"do": "timeout", "us": 2001, "steps": [A]}))
    assert agent.commands == [called(1, "a"), {"op": "sleep", "id": 2, "ms": 3}]
    assert agent.answer(ok(2)) == [cancelled(1), called(3, "last")]
    agent.answer(ok(3))
    assert agent.output[0]["kind"] == "Timeout"


@pytest.mark.parametrize(
    ("results", "cancels"), [([ok(1, "A")], [cancelled(2)]), ([ok(2), ok(1, "A")], [])]
)
def test_a_call_in_time_beats_its_timeout(probe, results, cancels):
    agent = probe.start(then_wait({"do": "timeout", "us": 1000, "steps": [A]}))
    assert agent.answer(*results) == [*cancels, called(3, "last")]
    agent.answer(ok(3))
    assert agent.output[0] == {"ok": "A"}


def test_calls_that_end_one_by_one_cost_in_proportion_to_their_number(probe):
    def fuel(count):
        agent = probe.start({"do": "fan", "tool": "t", "n": count})
        assert agent.commands == [called(n + 1, "t", n=n) for n in range(count)]
        for n in reversed(range(count)):
            agent.answer(ok(n + 1, n))
        assert agent.output == list(range(count))
        return agent.fuel_used

    assert fuel(1500) < 12 * fuel(150)
