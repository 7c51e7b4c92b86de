"""A run's time-out and its soft deadline, and what the machine asks its host to time."""

from parl_core.machine.commands import SetTimer
from parl_schemas.limits import Limits
from parl_schemas.records import Resume, Timer
from tests.core.machine.driver import START, ask, only, read, start, write

EXTRAS = [read("extra", critical=False), write("note", critical=False)]


def test_a_run_that_only_waits_for_a_person_sleeps_until_the_approval_expires():
    limits = Limits()
    run = start("1. echo()\n2. pay()")
    run.succeed(1)
    run.decide(2)
    check_ms = limits.unserved_timeout_ms // 2
    delays = [timer.at - START for timer in run.sent(SetTimer)]
    assert delays == [check_ms, limits.approval_timeout_ms, check_ms]


def test_a_timer_that_moves_later_is_not_set_again():
    run = ask()
    for _ in range(3):
        run.wait(1000)
        assert not only(SetTimer, run.says(end=None))


def test_a_new_owner_is_given_the_time_that_is_left():
    run = start("1. pay()", approval_timeout_ms=5000)
    run.wait(2000)
    assert [(timer.at, timer.delay_ms) for timer in run.restart()] == [(START + 5000, 3000)]


def test_a_run_times_out():
    run = start("1. echo()\n2. echo() after $1", business_timeout_ms=300)
    run.wait(299)
    assert not run.ended
    run.wait(1)
    assert run.outcome.error == "the run timed out after 300 ms (business_timeout_ms)"
    assert (run.outcome.status, run.statuses) == ("FAILED", ["CANCELLED", "NOT_STARTED"])


def test_the_clock_stops_while_no_process_owns_the_run():
    run = start("1. echo()", business_timeout_ms=300)
    run.now += 60_000
    run.log(Resume)
    run.wait(299)
    assert not run.ended
    run.wait(1)
    assert "timed out" in run.outcome.error


def test_a_timer_that_the_run_never_set_does_not_move_its_clock():
    run = start("1. echo()")
    assert run.log(Timer, at=START + 10**9) == []
    assert run.run_tools().outcome.ended_at == START


def test_near_the_deadline_a_run_answers_with_what_it_has():
    plan = """1. extra("quick")
        2. extra("slow")
        3. echo(optional($2, "nothing"))
        4. extra($3)
        5. finish([$1, $2, $3, $4])"""
    run = start(plan, tools=EXTRAS, deadline_ms=2000)
    run.succeed(1, "quick")
    run.wait(1499)
    assert run.statuses[1] == "RUNNING"
    run.wait(1)
    outcome = run.run_tools().outcome
    assert (outcome.status, outcome.answer) == ("SUCCESS", ["quick", None, "nothing", None])
    assert run.statuses == ["SUCCESS", "SKIPPED", "SUCCESS", "SKIPPED"]
    assert run.called == ["extra quick", "extra slow", "echo nothing"]
    assert outcome.notes[0].startswith("step 2 (extra) was skipped: it is not critical")


def test_the_deadline_leaves_a_dispatched_write_to_finish():
    run = start("1. note()\n2. extra()\n3. note() after $2", tools=EXTRAS, deadline_ms=800)
    run.wait(800)
    assert run.statuses == ["RUNNING", "SKIPPED", "SKIPPED"]
    assert run.run_tools().statuses == ["SUCCESS", "SKIPPED", "SKIPPED"]


def test_the_deadline_skips_a_write_that_is_still_held():
    run = start(streamed=True, tools=EXTRAS, deadline_ms=800)
    run.says("1. note()\n", end=None)
    run.wait(800)
    run.says("2. finish(1)")
    assert (run.statuses, run.called) == (["SKIPPED"], [])


def test_waiting_for_approval_stops_the_deadline_too():
    run = start("1. pay()\n2. extra() after $1", tools=EXTRAS, deadline_ms=2000)
    run.wait(60_000)
    run.decide(1)
    assert run.run_tools().statuses == ["SUCCESS", "SUCCESS"]


def test_a_model_is_not_offered_a_replan_once_steps_were_skipped_for_time():
    runs = [ask("1. extra()\n2. join()", tools=EXTRAS, deadline_ms=ms) for ms in (600_000, 500)]
    assert [run.request.may_replan for run in runs] == [True, False]
    assert [run.converse("Done.").outcome.answer for run in runs] == ["Done.", "Done."]
