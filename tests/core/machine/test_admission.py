"""A run's name: admission, attaching and watching, and records that come twice or late."""

from parl_core.machine import Machine
from parl_core.machine.commands import (
    AskAdmission,
    LookUpOutcome,
    PublishOutcome,
    RevokeWrite,
    SendReply,
)
from parl_schemas.messages import Call
from parl_schemas.records import Admit, Cancel, Failure, Result, Resume, Submit, Watch
from tests.core.machine.driver import Driver, ask, catalogs_of, only, start

PLAN = "1. send(1)"


def unadmitted():
    run = Driver(catalogs_of())
    run.log(Submit, plan=PLAN, reply_to="first")
    return run


def admit(run, **fields):
    return run.log(Admit, **{"submit": 0, "catalog": run.machine.catalogs.latest} | fields)


def test_a_submit_with_no_catalog_waits_for_admission_and_is_admitted_once():
    run = unadmitted()
    assert [question.submit_offset for question in run.sent(AskAdmission)] == [0]
    assert admit(run, submit=7) == [] and not run.called
    admit(run)
    admit(run)
    assert run.run_tools().called == ["send 1"]


def test_admission_is_asked_for_again_after_a_while_by_a_new_owner_and_for_a_missing_catalog():
    run = unadmitted()
    for commands in (run.wait(10_000), run.restart(), admit(run, catalog="unheard of")):
        assert len(only(AskAdmission, commands)) == 1
    admit(run)
    assert run.called == ["send 1"]


def test_records_from_before_admission_are_applied_in_order():
    run = unadmitted()
    assert run.log(Cancel) == []
    assert [type(c) for c in only(Call | RevokeWrite, admit(run))] == [Call, RevokeWrite]


def test_a_name_that_the_store_knows_is_answered_from_the_store():
    run = unadmitted()
    run.log(Submit, plan=PLAN, reply_to="second")
    commands = admit(run, catalog=None)
    assert commands == [LookUpOutcome("default", "r", inbox) for inbox in ("first", "second")]
    assert not run.machine.runs and not run.called


def test_the_same_request_attaches_whatever_its_context_and_another_does_not():
    run = start(PLAN, reply_to="first", context={"token": 1})
    run.log(Submit, plan=PLAN, reply_to="same", context={"token": 2})
    (told,) = run.log(Submit, plan="1. send(2)", reply_to="other", receipt=True)
    assert (told.channels, told.reply.fingerprint) == (("other",), run.outcome.fingerprint)
    assert run.call(1).context == {"token": 1}
    assert run.run_tools().sent(PublishOutcome)[0].channels == ("first", "same")
    assert run.called == ["send 1"]


def test_a_run_that_has_ended_does_not_start_again():
    run = start(PLAN).run_tools()
    again = run.log(Submit, plan=PLAN, catalog=run.machine.catalogs.latest, reply_to="late")
    assert again == [LookUpOutcome("default", "r", "late")]
    assert run.log(Cancel) == run.log(Result, call="1", attempt=1) == []


def test_a_result_counts_once_and_only_for_the_attempt_that_is_out():
    run = start("1. echo()\n2. send($1)")
    first = run.call(1)
    run.fail(first, Failure.TIMEOUT)
    assert run.apply(first.result(output="during the back-off")) == []
    run.wait(1000)
    second = run.call(1)
    assert run.apply(first.result(output="late")) == []
    assert run.log(Result, call="no such call", attempt=1) == []
    run.succeed(second, "right")
    assert run.apply(second.result(output="twice")) == []
    assert run.run_tools().called == ["echo", "echo", "send right"]


def test_a_record_that_is_read_again_changes_nothing():
    run = start("1. echo(1)\n2. pay($1)").run_tools()
    for _ in ("while the run is live", "once it has ended"):
        for offset, (record, at) in enumerate(run.records):
            assert run.machine.apply(record, offset, at) == []
        run.decide(2)
        run.run_tools()
    assert run.called == ["echo 1", "pay 1"]


def test_the_same_log_gives_the_same_commands():
    run = ask(notices=True, traced=True)
    run.says("1. echo(1)\n2. book($1)\n3. send('bad') after $2")
    run.fail(1, Failure.ERROR)
    run.wait(1000)
    run.run_tools().converse("Sorry.", "It was undone.")
    machine = Machine(run.machine.catalogs)
    again = [c for n, (r, at) in enumerate(run.records) for c in machine.apply(r, n, at)]
    assert run.ended and again == run.commands


def test_a_resume_sends_the_same_attempts_again():
    run = start("1. echo()\n2. send()")
    before = list(run.pending)
    assert only(Call, run.log(Resume)) == before


def test_a_watcher_is_told_how_the_run_stands():
    run = start(PLAN)
    assert run.log(Watch, reply_to="w", want="status") == [SendReply(("w",), run.outcome)]


def test_every_reader_gets_the_same_events_whenever_it_joins():
    run = start("1. echo(1)\n2. pay($1)")
    run.log(Watch, reply_to="early", want="events")
    run.run_tools().log(Watch, reply_to="late", want="events")
    run.decide(2)
    events = run.run_tools().events
    assert run.events_sent_to("early") == run.events_sent_to("late") == events
    assert [event.seq for event in events] == list(range(len(events)))
    changes = [event.status for event in events if event.step == 2]
    assert changes == ["NOT_STARTED", "WAITING", "RUNNING", "SUCCESS"]
