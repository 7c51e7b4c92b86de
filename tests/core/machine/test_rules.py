"""A log that was written under older rules replays as it ran, and its run then takes the new."""

import pytest

from parl_schemas.catalog import RULES
from parl_schemas.records import Resume, Submit
from tests.core.machine.driver import ask, start

DRAFT_THEN_PLAN = "[THINK]\n1. send()\n2. join()\n[/THINK]\n1. echo()\n2. join()"


def test_a_write_that_the_old_rules_made_is_not_lost_track_of():
    run = start('1. echo("9.00")\n2. if $1 > "100.00": send()', rules=1)
    assert run.run_tools().called == ["echo 9.00", "send"]
    assert ask("1. unbook()\n2. join()", rules=1).called == ["unbook"]
    assert ask(DRAFT_THEN_PLAN, rules=1).called == ["send"]


def test_a_stream_that_begins_after_an_upgrade_is_read_by_the_new_rules():
    run = ask(rules=1)
    run.log(Resume, rules=RULES)
    assert run.converse(DRAFT_THEN_PLAN).called == ["echo"]


@pytest.mark.parametrize("how", ["resumed", "restored"])
def test_a_run_with_a_new_owner_takes_the_new_rules(how):
    run = ask(plan="1. book()", rules=1)
    if how == "resumed":
        run.log(Resume, rules=RULES)
    else:
        run.now += 4000
        assert [timer.delay_ms for timer in run.restart()] == [0]
        run.wait(0)
    run.run_tools().says(end="error", error="503")
    assert run.outcome.answer_missing


def test_a_request_of_format_1_attaches_though_its_fingerprint_took_context_in():
    retry = Submit(request_id="r", plan="1. pay()", context={"user": 7})
    assert "60518374fe310ad57fb3" in retry.fingerprints
