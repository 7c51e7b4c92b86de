"""Faults that the simulator found, each as a short story for the machine or the ledger."""

import asyncio
from itertools import count

import pytest

import parl
from parl_core.machine import Machine
from parl_core.machine.commands import PublishOutcome
from parl_executor_python.agents.agent import PythonAgent
from parl_executor_python.agents.tool_functions import ToolFunctions
from parl_infra.ledger import Ledger
from parl_infra.ports import SwapResult
from parl_schemas.agents import AppTurn, LoggedCall
from parl_schemas.limits import FOREVER_MS
from parl_schemas.messages import Call
from parl_schemas.records import Cancel, Failure, Result, Submit, Tokens
from tests.system.simulator.tools import AGENT, APP, CATALOGS, PATIENT
from tests.system.simulator.world import START

CANCEL = Cancel(request_id="run")


def submit(**fields):
    return Submit(request_id="run", catalog=PATIENT, **fields)


def result(call, failure=None):
    error = failure and failure.value
    return Result(request_id="run", call=call, attempt=1, failure=failure, error=error)


def tokens(stream, seq, **fields):
    return Tokens(request_id="run", stream=stream, seq=seq, **fields)


def outcome_of(*records):
    machine, offsets = Machine(CATALOGS, checked=True), count()
    commands = [c for record in records for c in machine.apply(record, next(offsets), START)]
    [outcome] = [command.outcome for command in commands if isinstance(command, PublishOutcome)]
    return outcome


def test_an_undo_whose_result_cannot_be_carried_has_still_undone_its_step():
    outcome = outcome_of(
        submit(plan='1. book(tag="a")\n2. read(tag="b")'),
        result("1"),
        CANCEL,
        result("1.undo", Failure.OUTPUT),
    )
    assert outcome.steps[1].status == "UNDONE"
    assert outcome.error == "the run was cancelled"


def test_the_error_names_an_applied_but_failed_write_that_could_not_be_undone():
    outcome = outcome_of(
        submit(plan='1. book(tag="a")'),
        result("1", Failure.OUTPUT),
        result("1.undo", Failure.PERMANENT),
    )
    assert "step 1 (book) still stands: it could not be undone" in outcome.error


def test_an_unknown_item_does_not_hide_another_that_could_not_be_undone():
    outcome = outcome_of(
        submit(plan='1. for $each in [1, 2]: book(tag="a", item=$each)'),
        result("1.0"),
        result("1.1", Failure.LOST),
        result("1.0.undo", Failure.PERMANENT),
    )
    assert outcome.error.startswith("step 1 (book) may or may not have happened")
    assert "step 1 (book) still stands: it could not be undone" in outcome.error
    assert "is UNKNOWN" not in outcome.error


def test_a_clients_second_stream_that_lacks_its_first_piece_fails_the_run_at_once():
    outcome = outcome_of(
        submit(streamed=True),
        tokens("first", 0, text="1. read("),
        tokens("second", 1, end="stop"),
    )
    assert outcome.error == "the plan's stream broke: a piece of the stream is missing"


def test_a_late_piece_of_a_clients_earlier_stream_is_still_ignored():
    outcome = outcome_of(
        submit(streamed=True),
        tokens("first", 0, text="1. read("),
        tokens("second", 0, text='1. read(tag="a")'),
        tokens("first", 1, end="broken"),
        tokens("second", 1, end="stop"),
        result("1"),
    )
    assert outcome.status == "SUCCESS"


class Store:
    def __init__(self):
        self.value, self.born = None, 0

    def empty(self):
        self.value, self.born = None, START + 1

    async def swap(self, key, old, new, ttl_ms):
        if self.value == old:
            self.value = new
        return SwapResult(self.value, self.born)


def ledgers(store):
    return [Ledger(store, owner, 600, FOREVER_MS) for owner in "ab"]


def write(attempt):
    record = submit(plan='1. send(tag="a")')
    [call] = [
        c for c in Machine(CATALOGS, checked=True).apply(record, 0, START) if isinstance(c, Call)
    ]
    return call.model_copy(update={"attempt": attempt})


async def test_a_write_that_ran_is_not_reported_as_revoked_after_the_store_was_emptied():
    store, call = Store(), write(1)
    executor, orchestrator = ledgers(store)
    claim = await executor.claim(call)
    store.empty()
    assert (await orchestrator.revoke(call)).failure is Failure.FORGOTTEN
    assert (await executor.record(claim, call.result())).failure is Failure.FORGOTTEN


@pytest.mark.parametrize("failure", [Failure.NOT_APPLIED, Failure.ARGUMENTS])
async def test_an_earlier_attempt_does_not_speak_for_one_that_an_emptied_store_forgot(failure):
    store, first, second = Store(), write(1), write(2)
    slow, other = ledgers(store)
    early = await slow.claim(first)
    await slow.record(early, first.failed(Failure.NOT_APPLIED, "try again"))
    claim = await other.claim(second)
    store.empty()
    await slow.record(early, first.failed(failure, "no"))  # As when its reply was lost.
    assert (await other.record(claim, second.result(output="sent"))).output == "sent"
    assert (await other.claim(second)).output == "sent"


def test_a_read_that_is_added_to_one_chain_does_not_move_the_time_of_another():
    async def with_an_added_read():
        await parl.call_tool("read", {"tag": "added"})
        await parl.call_tool("send", {"tag": "a", "x": parl.now().second})

    async def unchanged():
        await parl.call_tool("read", {"tag": "b"})
        await parl.call_tool("send", {"tag": "b", "x": parl.now().second})

    async def agent():
        await asyncio.gather(with_an_added_read(), unchanged())

    def event(turn, id):
        return {"turn": turn, "now_ns": turn * 10**9, "results": [{"id": id}]}

    def turn(event, **fields):
        names = {"request_id": "run", "created_at": START, "app": APP, "agent": AGENT}
        return AppTurn(turn=event["turn"], event=event, **names, **fields)

    first = {"turn": 0, "now_ns": 0, "seed": "0" * 32, "intent": {}}
    calls = [
        LoggedCall(id=1, step=1, turn=0, tool="send", args={"tag": "a", "x": 0}, write=True),
        LoggedCall(id=2, step=2, turn=0, tool="read", args={"tag": "b"}),
        LoggedCall(id=3, step=3, turn=1, tool="send", args={"tag": "b", "x": 1}, write=True),
    ]
    instance = PythonAgent(agent, AGENT, APP, ToolFunctions()).new_instance()
    replay = turn(event(2, id=3), earlier=[(first, ""), (event(1, id=2), "")], calls=calls)
    turns = (replay, turn(event(3, id=4)), turn(event(4, id=1)))
    replies = [instance.take(each, CATALOGS[PATIENT]) for each in turns]
    assert [reply.mismatch for reply in replies] == [None] * 3
    assert [command.op for reply in replies for command in reply.commands] == ["call", "finish"]
