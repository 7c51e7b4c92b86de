"""A run of the first rules reads its plan as it did, and takes the new with its next stream."""

from parl_schemas.catalog import RULES
from parl_schemas.records import Resume, Tokens
from tests.core.machine.test_rules import OldRun

REPLY = "[THINK]\n1. pay()\n2. join()\n[/THINK]\n1. read()\n2. join()"


def test_a_write_that_an_old_log_made_from_a_draft_is_made_in_its_replay():
    run = OldRun(question="?")
    run.log(Tokens, round=1, stream="s", seq=0, text=REPLY, end="stop")
    assert run.called == ["pay"]


def test_a_stream_that_begins_after_an_upgrade_is_read_by_the_new_rules():
    run = OldRun(question="?")
    run.log(Resume, rules=RULES)
    run.log(Tokens, round=2, stream="s", seq=0, text=REPLY, end="stop")
    assert run.called == ["read"]
