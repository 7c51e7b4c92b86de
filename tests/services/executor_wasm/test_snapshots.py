import asyncio
import os
import struct
import zlib

import pytest

from parl_executor_wasm import dirty_pages, snapshot_format
from parl_schemas.abi import Fault, Finish
from tests.harness.waiting import until
from tests.services.executor_wasm import wat
from tests.services.executor_wasm.wat import Code

CHAIN = wat.chain("t", 4)
DONE = [Finish(output="done")]


def noisy(kilobytes):
    """A module whose first turn fills that much memory with bytes that don't compress."""
    fill = f"""(loop $l
        (global.set $x (i64.add (i64.mul (global.get $x) (i64.const 6364136223846793005))
                                (i64.const 1442695040888963407)))
        (i32.store offset=65536 (local.get $n)
            (i32.wrap_i64 (i64.shr_u (global.get $x) (i64.const 32))))
        (br_if $l (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 4)))
                            (i32.const {kilobytes << 10}))))"""
    fields = "(global $x (mut i64) (i64.const 1))"
    return wat.agent(Code(fill, []), [], pages=kilobytes // 64 + 2, fields=fields)


async def advanced(bench, host, turns, data=CHAIN):
    run = await bench.run(data)
    for _ in range(turns):
        await run.step(host)
    return run


async def test_changed_instances_are_snapshotted_and_come_back(bench):
    async with bench.host(snapshot_interval_ms=1) as host:
        run = await advanced(bench, host, 1)
        await until(lambda: bench.snapshots)
        assert host.destroy(1, 0) == 1 and host.instances == 0
        replies = [await run.step(host) for _ in range(4)]
        assert [each.restored for each in replies] == ["snapshot", None, None, None]
        assert (replies[-1].commands, run.asked_from) == (DONE, [])
    assert bench.snapshots == []


async def test_with_no_snapshot_the_turns_are_replayed(bench, agents):
    run = await advanced(bench, agents, 4)
    agents.destroy(1, 0)
    answer = await run.step(agents)
    assert (answer.commands, answer.restored, run.asked_from) == (DONE, "replay", [0])


async def test_only_the_turns_after_a_snapshot_are_replayed(bench, agents):
    run = await advanced(bench, agents, 2)
    await agents.save()
    await run.step(agents), await run.step(agents)
    agents.destroy(1, 0)
    answer = await run.step(agents)
    assert (answer.commands, answer.restored, run.asked_from) == (DONE, "snapshot", [2])


async def test_too_few_earlier_turns_are_asked_for_again(bench, agents):
    run = await advanced(bench, agents, 4)
    agents.destroy(1, 0)
    run.next_turn()
    assert (await agents.take(run.turn(4, replay_from=2))).replay_from == 0


async def test_a_replay_that_gives_another_reply_fails_the_run(bench, agents):
    run = await advanced(bench, agents, 3)
    agents.destroy(1, 0)
    run.digests[1] = "another"
    answer = await run.step(agents)
    assert answer.fault is Fault.DIVERGED and "turn 1" in answer.error


async def test_another_host_takes_over_and_answers_duplicates_from_the_snapshot(bench):
    async with bench.host() as host:
        run = await advanced(bench, host, 2)
        last = await run.step(host)
    async with bench.host() as host:
        assert await host.take(run.turn(0)) is None
        again = await host.take(run.turn(2))
        assert (again.commands, again.digest) == (last.commands, last.digest)
        assert again.restored == "snapshot"


async def test_a_host_that_was_passed_by_catches_up(bench, agents):
    run = await advanced(bench, agents, 1)
    async with bench.host() as other:
        await run.step(other), await run.step(other), await run.step(other)
    assert (await run.step(agents)).commands == DONE
    assert run.asked_from == [0]


@pytest.mark.parametrize("kernel", [dirty_pages.has_pagemap(), False])
async def test_a_snapshot_has_growth_zeroed_data_and_every_kind_of_global(
    bench, agents, monkeypatch, kernel
):
    monkeypatch.setattr(dirty_pages, "has_pagemap", lambda: kernel)
    fields = """(global $a (mut i64) (i64.const 0)) (global $b (mut f32) (f32.const 0))
        (global $c (mut f64) (f64.const 0)) (global $d (mut v128) (v128.const i64x2 0 0))
        (data (i32.const 81920) "data")"""
    change = """(drop (memory.grow (i32.const 100))) (i32.store (i32.const 6000000) (i32.const 5))
        (i32.store (i32.const 81920) (i32.const 0)) (global.set $a (i64.const -7))
        (global.set $b (f32.const 1.5)) (global.set $c (f64.const -2.5))
        (global.set $d (v128.const i64x2 1 9))"""
    facts = [
        "(i32.eq (memory.size) (i32.const 102))",
        "(i32.eq (i32.load (i32.const 6000000)) (i32.const 5))",
        "(i32.eqz (i32.load (i32.const 81920)))",
        "(i64.eq (global.get $a) (i64.const -7))",
        "(f32.eq (global.get $b) (f32.const 1.5))",
        "(f64.eq (global.get $c) (f64.const -2.5))",
        "(i64.eq (i64x2.extract_lane 1 (global.get $d)) (i64.const 9))",
    ]
    verify = Code("".join(f"(if (i32.eqz {fact}) (then (unreachable)))" for fact in facts), [])
    run = await advanced(
        bench, agents, 1, wat.agent(Code(change, []), verify, verify, fields=fields)
    )
    for _ in range(2):  # The second snapshot is of an instance that was itself restored.
        await agents.save()
        spans = snapshot_format.decode(bench.snapshots[0].read_bytes()).header.spans
        assert sum(end - start for start, end in spans) == 3 * dirty_pages.PAGE
        agents.destroy(1, 0)
        answer = await run.step(agents)
        assert (answer.fault, answer.restored) == (None, "snapshot")


def resealed(data):
    return data[:10] + struct.pack("<I", zlib.crc32(data[14:])) + data[14:]


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:-1],
    "flipped": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "newer": lambda data: data[:8] + b"\x02" + data[9:],
    "pages missing": lambda data: resealed(data[:-20]),
    "of another run": lambda data: resealed(data.replace(b'"created_at":1', b'"created_at":2')),
    "of another module": lambda data: resealed(data[:33] + b"f" * 64 + data[97:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_snapshot_that_does_not_fit_gives_way_to_a_replay(bench, agents, damage):
    run = await advanced(bench, agents, 4)
    await agents.save()
    (file,) = bench.snapshots
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    agents.destroy(1, 0)
    answer = await run.step(agents)
    assert (answer.commands, answer.restored) == (DONE, "replay")


@pytest.mark.parametrize(("room", "source"), [(1, "snapshot"), (0, "replay")])
async def test_an_idle_instance_is_evicted_and_comes_back(bench, room, source):
    async with bench.host(wasm_idle_ms=50, wasm_snapshot_mb=room) as host:
        run = await advanced(bench, host, 1)
        await until(lambda: not host.instances)
        assert (await run.step(host)).restored == source


async def test_past_the_most_instances_the_longest_idle_goes(bench):
    async with bench.host(wasm_max_instances=2) as host:
        first, second = await advanced(bench, host, 1), await advanced(bench, host, 1)
        await first.step(host)
        await advanced(bench, host, 1)
        assert (await first.step(host)).restored is None
        assert (await second.step(host)).restored == "snapshot"


async def test_a_crowd_finishes_in_little_room_while_instances_are_destroyed(bench):
    async def whole(run, host, seed):
        for _ in range(5):
            answer = await run.step(host)
            assert host.instances <= 5
            host.destroy(0.3, seed)
            await asyncio.sleep(0)
        return answer.commands

    async with bench.host(wasm_max_instances=5, snapshot_interval_ms=1, wasm_idle_ms=2) as host:
        runs = [await bench.run(CHAIN) for _ in range(100)]
        answers = await asyncio.gather(*(whole(run, host, n) for n, run in enumerate(runs)))
        assert answers == [DONE] * 100 and host.instances == 0
    assert bench.snapshots == []


async def test_destroy_takes_its_share(bench, agents):
    runs = [await advanced(bench, agents, 1) for _ in range(10)]
    assert (agents.destroy(0.3, 1), agents.instances, bench.snapshots) == (3, 7, [])
    assert [(await run.step(agents)).restored for run in runs].count("replay") == 3


async def test_snapshots_keep_within_their_room_and_the_oldest_goes_first(bench):
    async with bench.host(wasm_snapshot_mb=1) as host:
        runs = [await advanced(bench, host, 1, noisy(size)) for size in (400, 400, 400, 1200)]
        await host.save()
        assert sum(file.stat().st_size for file in bench.snapshots) <= 1 << 20
        host.destroy(1, 0)
        sources = [(await run.step(host)).restored for run in runs]
        assert sources == ["replay", "snapshot", "snapshot", "replay"]


async def test_old_files_are_swept_and_nothing_else(bench):
    async with bench.host() as host:
        await advanced(bench, host, 1), await advanced(bench, host, 1)
        await host.save()
    old, recent = bench.snapshots
    assert (old.stat().st_mode & 0o777, bench.folder.stat().st_mode & 0o777) == (0o600, 0o700)
    half, notes = bench.folder / "a.1.snapshot-part", bench.folder / "notes.txt"
    for file in (old, half, notes):
        file.touch()
        os.utime(file, (0, 0))
    async with bench.host():
        await until(lambda: set(bench.folder.iterdir()) == {recent, notes})


async def test_a_folder_that_others_can_write_to_is_not_used(bench, caplog):
    async with bench.host() as host:
        run = await advanced(bench, host, 1)
    bench.folder.chmod(0o777)
    async with bench.host() as host:
        assert (await run.step(host)).restored == "replay"
    assert "other users can write to" in caplog.text


async def test_a_folder_that_cannot_be_written_fails_no_run(bench, agents, caplog):
    run = await advanced(bench, agents, 1)
    bench.folder.rmdir()
    bench.folder.touch()
    await agents.save()
    agents.destroy(1, 0)
    assert (await run.step(agents)).restored == "replay"
    assert "can't write an agent's snapshot" in caplog.text
