"""The short form of `make chaos`: every kind of fault, with fewer runs and kills."""

import pytest

from tests.system.chaos import agents, embedded, on_kafka
from tests.system.chaos.shop import EFFECTS
from tests.system.chaos.verdict import judge


@pytest.mark.timeout(420)
async def test_on_kafka_no_run_is_lost_and_no_write_is_repeated(tmp_path):
    verdict = await on_kafka.one_pass(tmp_path, seed=1, runs=500, kills=1, rate=20)
    assert verdict.passed, str(verdict)
    assert verdict.faults["compacted"] > 0
    assert verdict.agent_runs > verdict.runs / 4


@pytest.mark.timeout(300)
async def test_embedded_no_run_is_lost_and_no_write_is_repeated(tmp_path):
    verdict = await embedded.one_pass(tmp_path, seed=1, runs=1500)
    assert verdict.passed, str(verdict)
    assert verdict.faults["kill"] > 0 and verdict.code_runs > verdict.runs / 10
    assert verdict.agent_runs > verdict.runs / 4


async def test_agents_lose_no_run_and_repeat_no_write(fleet):
    verdict = await agents.one_pass(fleet, seed=1, rounds=1, rate=30, drilled=0)
    assert verdict.passed, str(verdict)
    assert verdict.unknown == 0 and verdict.code_runs > verdict.runs / 5
    assert verdict.faults["restored_by_snapshot"] and verdict.faults["restored_by_replay"]


def test_the_verdict_sees_each_kind_of_fault(tmp_path):
    def outcome(order, answer):
        steps = {"1": {"tool": "ship", "status": "SUCCESS"}}
        names = {"request_id": f"order{order}", "status": "SUCCESS", "superseded": []}
        return names | {"answer": answer, "steps": steps}

    (tmp_path / EFFECTS).write_text("ship 2\nship 2\nship 3\nwire 6 version2\nwire 7 version2\n")
    seen = [outcome(2, 8), outcome(3, 11), outcome(3, 12), outcome(4, 14)]
    verdict = judge(tmp_path, [2, 3, 4, 5], seen, approved={7})
    faults = (verdict.repeated, verdict.two_outcomes, verdict.wrong, verdict.lost)
    assert verdict.unapproved == ["approval skipped: 6"]
    assert [len(found) for found in faults] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("heard", "passed"),
    [(["first", "second"], True), (["first", "first"], False), (["second", "first"], False)],
)
def test_the_verdict_sees_a_message_that_came_twice_or_out_of_order(tmp_path, heard, passed):
    outcome = {
        "request_id": "order9",
        "agent": {"name": "fulfil"},
        "status": "SUCCESS",
        "answer": [*(f"{which} of 9" for which in heard), 29],
        "steps": {"1": {"tool": "ship", "status": "SUCCESS"}},
        "superseded": [],
    }
    (tmp_path / EFFECTS).write_text("ship 9\n")
    verdict = judge(tmp_path, [9], [outcome])
    assert (verdict.passed, verdict.agent_runs) == (passed, 1)
