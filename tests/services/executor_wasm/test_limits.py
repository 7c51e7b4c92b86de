import asyncio
import json

import pytest
from prometheus_client import REGISTRY

from parl_schemas.abi import Fault, Finish, Log
from tests.services.executor_wasm import wat
from tests.services.executor_wasm.wat import Code

SMALL = {"wasm_memory_limit_mb": 8, "max_agent_commands": 5, "max_agent_output_bytes": 2000}
BRIEF = SMALL | {"max_exec_time_ms": 50}


def finishing(text):
    return b'{"commands":[{"op":"finish","output":%s}]}' % text


FAULTS = {
    "loop": (wat.LOOP, Fault.TIME, "over 50 ms (max_exec_time_ms)"),
    "bomb": (wat.BOMB, Fault.MEMORY, "8 MB (wasm_memory_limit_mb)"),
    "recursion": (wat.RECURSE, Fault.STACK, "stack overflow"),
    "trap": (wat.TRAP, Fault.TRAP, "unreachable"),
    "wild load": (Code("(drop (i32.load (i32.const -8)))"), Fault.TRAP, "out of bounds"),
    "error": ([wat.call(1, "t"), wat.fail("no city")], Fault.ERROR, "no city"),
    "own shortage": ([wat.fail("MemoryError", "memory")], Fault.MEMORY, "MemoryError; the limit"),
    "garbage": (b"\xff\x00garbage", Fault.OUTPUT, "is not JSON"),
    "not UTF-8": (finishing(b'"\xff"'), Fault.OUTPUT, "is not JSON"),
    "surrogate": (finishing(rb'"\ud800"'), Fault.OUTPUT, "is not JSON"),
    "NaN": (finishing(b"NaN"), Fault.OUTPUT, "is not JSON"),
    "infinity": (finishing(b"[1e999]"), Fault.OUTPUT, "an infinity"),
    "deep": (finishing(b"[" * 70 + b"]" * 70), Fault.OUTPUT, "nested more than 64"),
    "no commands": (b"[]", Fault.OUTPUT, "a list of commands"),
    "unknown op": ([{"op": "exec"}], Fault.OUTPUT, "does not follow the ABI"),
    "bad id": ([wat.call("1", "t")], Fault.OUTPUT, "commands.0.call.id"),
    "too long": ([wat.log("x" * 2000)], Fault.OUTPUT, "max_agent_output_bytes"),
    "too many": ([wat.log("x")] * 6, Fault.OUTPUT, "6 commands, over the limit of 5"),
    "wild pair": (Code("(return (i32.const -4))"), Fault.OUTPUT, "outside its memory"),
    "wild text": (
        Code("(return (call $reply (i32.const 131000) (i32.const 100)))"),
        Fault.OUTPUT,
        "outside its memory",
    ),
}


def ooms():
    return REGISTRY.get_sample_value("parl_wasm_instance_oom_count")


@pytest.mark.parametrize("name", FAULTS)
async def test_each_fault_has_its_cause(bench, agents, name):
    reply, fault, words = FAULTS[name]
    bounds = BRIEF if fault is Fault.TIME else SMALL
    run, before = await bench.run(wat.agent([], reply), **bounds), ooms()
    await run.step(agents)
    answer = await run.step(agents)
    assert (answer.fault, answer.commands) == (fault, []) and words in answer.error
    assert await agents.take(run.turn(1)) == answer
    assert ooms() - before == (fault is Fault.MEMORY)
    assert agents.instances == 0


@pytest.mark.parametrize(
    ("reply", "fault", "error"),
    [(wat.TRAP, Fault.PANIC, "at a.rs:1"), (wat.LOOP, Fault.TIME, "a step ran")],
)
async def test_a_guest_has_last_words_with_its_globals_reset(bench, agents, reply, fault, error):
    said = [wat.log("so far\n"), wat.call(9, "t"), wat.fail("at a.rs:1", "panic")]
    if_reset = Code("(if (global.get $turns) (then (unreachable)))", said)
    answer = await (await bench.run(wat.agent(reply, last_words=if_reset), **BRIEF)).step(agents)
    assert (answer.fault, answer.commands) == (fault, [Log(text="so far\n")])
    assert answer.error.startswith(error)


@pytest.mark.parametrize("last_words", [wat.LOOP, wat.RECURSE, b"garbage"])
async def test_last_words_have_limits_too(bench, agents, last_words):
    run = await bench.run(wat.agent(wat.TRAP, last_words=last_words), **BRIEF)
    assert (await run.step(agents)).fault is Fault.TRAP


@pytest.mark.parametrize(
    "fields",
    [
        "(func $s (loop $l (br $l))) (start $s)",
        '(func (export "cabi_post_step") (param i32) (loop $l (br $l)))',
    ],
)
async def test_a_loop_outside_the_step_is_stopped_too(bench, agents, fields):
    run = await bench.run(wat.agent([], fields=fields), **BRIEF)
    assert (await run.step(agents)).fault is Fault.TIME


async def test_a_row_of_bulk_instructions_is_stopped_though_it_has_no_loop(bench, agents):
    fill = "(memory.fill (i32.const 65536) (i32.const 1) (i32.const 8000000))"
    run = await bench.run(wat.agent(Code(fill * 2000, []), pages=128), **BRIEF)
    assert (await run.step(agents)).fault is Fault.TIME


async def test_a_module_whose_memory_starts_over_the_limit_never_runs(bench, agents):
    answer = await (await bench.run(wat.agent([], pages=160), **SMALL)).step(agents)
    assert answer.fault is Fault.MEMORY and "needs 10.0 MB of memory to start" in answer.error


async def test_an_address_for_the_event_outside_the_memory_is_not_written_to(bench, agents):
    data = wat.module("""(module (memory (export "memory") 1)
        (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 65530))
        (func (export "step") (param i32 i32) (result i32) (i32.const 0)))""")
    answer = await (await bench.run(data)).step(agents)
    assert answer.fault is Fault.OUTPUT and "cabi_realloc" in answer.error


async def test_values_at_the_limits_pass(bench, agents):
    output = json.loads("[" * 64 + '"Infinity"' + "]" * 64)
    run = await bench.run(wat.agent([wat.log("x")] * 4 + [wat.finish(output)]), **SMALL)
    assert (await run.step(agents)).commands[-1] == Finish(output=output)


async def test_others_finish_while_hostile_runs_spin(bench, agents):
    spinning = [await bench.run(wat.agent(wat.LOOP), max_exec_time_ms=10**7) for _ in range(20)]
    count = "(local.tee $n (i32.add (local.get $n) (i32.const 1)))"
    long = Code(f"(loop $l (br_if $l (i32.lt_u {count} (i32.const 20000000))))", [wat.finish()])
    innocent = [await bench.run(wat.answering(None)) for _ in range(98)]
    innocent.append(await bench.run(wat.agent(long)))
    hostile = [asyncio.create_task(run.step(agents)) for run in spinning]
    while agents.instances < len(hostile):
        await asyncio.sleep(0.005)
    answers = await asyncio.gather(*(run.step(agents) for run in innocent))
    assert [answer.commands for answer in answers] == [[Finish()]] * 99
    assert not any(task.done() for task in hostile)
    for task in hostile:
        task.cancel()
    await asyncio.wait(hostile)
