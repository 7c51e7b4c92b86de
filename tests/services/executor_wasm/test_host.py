import asyncio

import pytest

from parl_schemas.abi import CallTool, Fault, Finish, Log
from parl_schemas.codec import encode, read_run_record
from parl_schemas.errors import ParlError
from tests.services.executor_wasm import wat
from tests.services.executor_wasm.support import Run


async def test_an_agent_keeps_its_state_from_turn_to_turn(bench, agents):
    run = await bench.run(wat.agent([wat.log("hi\n"), wat.call(1, "t", a=1)], [wat.finish(7)]))
    first, second = await run.step(agents), await run.step(agents)
    assert first.commands == [Log(text="hi\n"), CallTool(id=1, tool="t", args={"a": 1})]
    assert (first.memory_bytes, first.restored, first.fault) == (2 << 16, None, None)
    assert first.took_us > 0 and first.digest != second.digest
    assert second.commands == [Finish(output=7)]
    assert read_run_record(encode(first)) == first
    assert agents.instances == 0


async def test_the_event_reaches_the_guest_whole(bench, agents):
    run = await bench.run(wat.agent(wat.ECHO), {"text": "é☃" * 100_000})
    assert (await run.step(agents)).commands == [Finish(output=run.events[0])]


async def test_the_last_turn_again_gives_the_same_moves_and_an_older_one_none(bench, agents):
    run = await bench.run(wat.chain("t", 2))
    for number in range(3):
        answer = await run.step(agents)
        assert await agents.take(run.turn(number)) == answer
        assert [await agents.take(run.turn(old)) for old in range(number)] == [None] * number
    assert answer.commands == [Finish(output="done")]


async def test_two_copies_of_a_turn_at_once_run_it_once(bench, agents):
    run = await bench.run(wat.chain("t", 2))
    turn = run.next_turn()
    first, second = await asyncio.gather(agents.take(turn), agents.take(turn))
    assert first == second and agents.instances == 1


async def test_a_later_run_of_the_same_name_starts_afresh(bench, agents):
    old = await bench.run(wat.chain("t", 2))
    first, _ = await old.step(agents), await old.step(agents)
    new = Run(old.module)
    new.request_id, new.created_at = old.request_id, old.created_at + 1
    assert (await new.step(agents)).commands == first.commands


async def test_a_turn_with_another_event_is_not_answered_from_memory(bench, agents):
    run = await bench.run(wat.chain("t", 3))
    await run.step(agents), await run.step(agents)
    await agents.save()
    run.events[1]["now_ns"] += 1
    assert (await agents.take(run.turn(1))).replay_from == 0


async def test_a_dismissed_run_leaves_nothing_and_does_not_start_again(bench, agents):
    run = await bench.run(wat.chain("t", 2))
    await run.step(agents)
    await agents.save()
    await agents.release(run.dismissal)
    await agents.save()
    assert await agents.take(run.turn(0)) is None
    assert (agents.instances, bench.snapshots) == (0, [])


async def test_a_cancelled_turn_leaves_no_instance_half_way(bench, agents):
    run = await bench.run(wat.agent([], wat.LOOP), max_exec_time_ms=10**6)
    await run.step(agents)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run.step(agents), 0.05)
    assert agents.instances == 0


async def test_a_start_function_runs_before_the_first_turn_and_after_a_restore(bench, agents):
    fields = """(table 1 funcref) (elem declare func $nothing) (func $nothing)
        (func $begin (table.set (i32.const 0) (ref.func $nothing))) (start $begin)"""
    uses_table = wat.Code("(call_indirect (i32.const 0))", [])
    run = await bench.run(wat.agent(uses_table, uses_table, fields=fields))
    assert (await run.step(agents)).fault is None
    await agents.save()
    agents.destroy(1, 0)
    answer = await run.step(agents)
    assert (answer.fault, answer.restored) == (None, "snapshot")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (None, "the store does not have the module"),
        (b"print(1)", "is not a WASM module"),
        (wat.with_imports(), "env.now"),
        (wat.not_compiling(), "does not compile: .*type mismatch"),
        (wat.agent(fields="(func $s (unreachable)) (start $s)"), "does not start: .*unreachable"),
        (wat.agent(fields="(table 9000000 funcref)"), "does not start: .*table"),
    ],
    ids=["lost", "text", "imports", "invalid", "start", "table"],
)
async def test_a_module_that_cannot_run_fails_its_preparation_and_its_runs(
    bench, agents, data, words
):
    run = Run("0" * 64) if data is None else await bench.run(data)
    with pytest.raises(ParlError, match=words) as raised:
        await agents.prepare(run.module)
    answer = await run.step(agents)
    assert answer.fault is Fault.MODULE and answer.error in str(raised.value)
