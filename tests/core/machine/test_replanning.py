"""Repairs, replans and reruns keep what has been done."""

import pytest

from parl_schemas.outcomes import RecordedCall
from parl_schemas.records import Cancel, RequestOptions
from tests.core.machine.driver import ask, start, write


def charged_then_broke():
    """An eager write has been made by a plan whose stream then broke."""
    run = ask(tools=[write("charge", takes=("value", "card"), eager=True, undo="unbook")])
    run.says('1. charge(500, "visa")\n2. ec', end=None)
    run.succeed(1, "receipt")
    run.says(end="broken")
    return run


def test_a_plan_error_goes_back_with_its_line_and_finished_calls_are_kept():
    good, bad = "1. echo(1)\n", "2. ecko(2)\n3. send($1)\n4. join()"
    run = ask()
    run.says(good, end=None)
    run.run_tools().says(bad)
    assert (run.request.kind, run.request.rejected.text) == ("repair", good + bad)
    assert run.request.rejected.problems == [
        "line 2: there is no tool named ecko; did you mean echo?"
    ]
    run.converse("1. echo(2)\n2. echo(1)\n3. finish(send([$2, $1]))")
    assert (run.outcome.answer, run.called) == ([1, 2], ["echo 1", "echo 2", "send [1, 2]"])


def test_a_call_that_is_still_running_passes_to_the_repaired_plan():
    run = ask()
    run.says("1. echo(1)\n", end=None)
    run.says("2. nope()")
    assert run.running == [1]
    run.converse("1. echo(1)\n2. finish($1)")
    assert (run.outcome.answer, run.called) == (1, ["echo 1"])


def test_repairs_are_capped():
    error = ask(*["1. ecko()"] * 3).outcome.error
    assert error.endswith("did you mean echo? (after 2 repairs)")


def test_a_plan_cut_at_the_token_limit_writes_nothing():
    run = ask()
    for _ in range(3):
        run.says("1. send()\n", end="length")
    assert "cut off at the model's token limit" in run.outcome.error and not run.called


def test_a_model_may_call_only_the_requests_tools_and_never_an_undo():
    run = ask("1. send()", brief=RequestOptions(tools=["echo"]))
    assert "no tool named send" in run.request.rejected.problems[0]
    assert "no tool named unbook" in ask("1. unbook()").request.rejected.problems[0]
    assert start("1. unbook()").called == ["unbook"]


def test_an_answer_with_a_call_in_it_goes_back():
    done = 'I made send("a") and send(value="b"). Ask again for another send(value).'
    run = ask('1. send("a")\n2. join()', '2. send("b")')
    assert "a call to send, which was not made" in run.request.rejected.problems[0]
    run.converse('Replan: one more\n2. send("b")', done)
    assert (run.outcome.answer, run.called) == (done, ["send a", "send b"])


def test_an_answer_may_insist_on_showing_a_call_as_code():
    answer = 'You could write `send("b")`.'
    run = ask("1. join()", answer, answer)
    assert (run.outcome.answer, run.called) == (answer, [])
    assert run.outcome.notes[-1] == "the answer shows a call to send, which was not made"


def test_an_eager_write_is_not_repeated_by_a_reordered_plan():
    run = charged_then_broke()
    run.converse('1. echo(3)\n2. charge(card="visa", value=500)\n3. finish([$1, $2])')
    assert (run.outcome.answer, run.outcome.superseded) == ([3, "receipt"], [])
    assert run.called == ["charge 500", "echo 3"]


def test_calls_are_matched_one_to_one():
    run = charged_then_broke()
    run.converse(
        '1. charge(700, "visa")\n2. charge(500, "visa")\n3. charge(500, "visa")\n4. finish($2)'
    )
    assert run.outcome.answer == "receipt"
    assert sorted(run.called) == ["charge 500", "charge 500", "charge 700"]


def test_a_write_that_the_next_plan_rewords_needs_approval():
    run = charged_then_broke().converse('1. charge(500, "VISA")\n2. finish(optional($1, "no"))')
    assert run.statuses == ["WAITING"]
    run.decide(1, approve=False)
    assert (run.outcome.answer, run.called) == ("no", ["charge 500"])
    assert [(c.args["card"], c.status) for c in run.outcome.superseded] == [("visa", "SUCCESS")]


def test_a_write_whose_plan_was_replaced_is_undone_with_the_run():
    run = charged_then_broke().converse("1. nope()", "1. charge(5)")
    assert run.statuses == ["WAITING"]
    run.log(Cancel)
    assert run.run_tools().called == ["charge 500", "unbook"]


@pytest.mark.parametrize(
    "further",
    [
        ["Replan: closed\n4. echo(4)\n5. send([$1, $4])"],
        ["Replan: closed", "4. echo(4)\n5. send([$1, $4])"],
    ],
    ids=["at once", "when asked"],
)
def test_a_replan_runs_only_its_own_steps_and_may_use_earlier_results(further):
    run = ask("1. echo(1)\n2. broken()\n3. send([$1, $2])\n4. join()", *further, "Shipped.")
    assert run.called == ["echo 1", "broken", "echo 4", "send [1, 4]"]
    assert run.statuses == ["SUCCESS", "FAILED", "SKIPPED", "SUCCESS", "SUCCESS"]
    assert (run.outcome.answer, run.outcome.usage.model_calls) == ("Shipped.", 2 + len(further))
    assert [event.text for event in run.events if event.kind == "replan"] == ["closed"]


def test_a_replan_that_repeats_calls_breaks_and_errs_makes_none_twice():
    run = ask("1. book(5)\n2. echo(2) after $1")
    run.says("Replan: more\n3. echo(3)\n", end=None)
    run.run_tools().says(end="broken")
    run.converse("1. book(5)\n2. echo(2)\n3. echo(3)")
    assert "the number 1 is used twice; go on from 3" in run.request.rejected.problems[0]
    run.converse("3. book(5)\n4. echo(2)\n5. echo(3)\n6. finish([$4, $5, $2])")
    assert (run.outcome.answer, run.called) == ([2, 3, 2], ["book 5", "echo 2", "echo 3"])


def test_a_replan_reads_again_after_a_write():
    run = ask("1. echo(1)\n2. send(2) after $1", "Replan: check\n3. echo(1)\n4. send(2)")
    assert run.called == ["echo 1", "send 2", "echo 1"]


def test_a_write_that_a_replan_repeated_is_undone_once():
    run = ask("1. book(5)", "Replan: again\n2. book(5)")
    run.log(Cancel)
    assert (run.run_tools().called, run.statuses) == (["book 5", "unbook"], ["UNDONE", "UNDONE"])


def test_replans_are_capped_and_the_work_so_far_stands():
    run = ask("1. book(5)", max_replans=1)
    assert run.request.may_replan
    assert not run.converse("Replan: more\n2. book(5)").request.may_replan
    outcome = run.converse("Replan: yet more\n3. book(6)").outcome
    assert "after 1 replans (max_replans): yet more" in outcome.error and outcome.answer_missing
    assert (run.called, run.statuses) == (["book 5"], ["SUCCESS", "SUCCESS"])


def test_a_rerun_takes_the_results_that_it_is_given():
    reuse = [RecordedCall(tool="send", args={"value": 1}, output="sent before")]
    run = start("1. send(1)\n2. echo($1)", reuse=reuse).run_tools()
    assert (run.outcome.answer, run.called) == ("sent before", ["echo sent before"])
