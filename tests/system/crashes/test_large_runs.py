"""A run that grows too large fails alone. Each process may use 1 GB, and these would take more."""

import asyncio
import resource

import pytest
from redis import Redis

import parl
from parl_schemas.codec import encode, read_outcome
from tests.cli.shell import Shell
from tests.harness.waiting import reaches
from tests.system.crashes import large

APP = "tests.system.crashes.large:app"
MB = "1. make(1000000)\n"
DOUBLING = "".join(f"{n + 1}. for $x in [1, 2, 3, 4]: take([${n}, $1])\n" for n in range(1, 99))
TOO_LARGE = [
    MB + "".join(f"{n}. take($1)\n" for n in range(2, 1502)),
    MB + f"2. finish([{'$1,' * 3000}])",
    MB + DOUBLING,
    f"1. for $n in [{'1,' * 1500}]: make(1000000)",
]


def cap(pid):
    resource.prlimit(pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))


@pytest.mark.parametrize("plan", TOO_LARGE, ids=["steps", "finish", "loops", "results"])
def test_embedded(tmp_path, plan):
    (tmp_path / "large.plan").write_text(plan)
    with Shell(tmp_path, app=APP) as shell:
        command = shell.parl("exec", "large.plan", "--request-id=big")
        cap(command.process.pid)
        assert "max_run_bytes" in command.ends(1).err


async def test_on_kafka(fleet):
    services = await fleet.serve(
        "orchestrator", "executor-python", app=APP, session_timeout_ms=6000
    )
    for service in services:
        cap(service.pid)
    async with fleet.connect(max_run_bytes=50_000_000) as client:
        for plan in TOO_LARGE:
            assert "max_run_bytes" in (await client.run(plan=plan)).error
    async with fleet.connect() as client:
        assert "max_run_bytes" in (await client.run(plan=TOO_LARGE[1])).error
        assert (await client.run(plan='1. take("ab")')).answer == 2
    assert all(service.alive for service in services)


def sharing(kind, path):
    steps = "".join(f'{n}. take([{n}, {{"doc": $1{path}}}])\n' for n in range(2, 32))
    return f'1. make(600000, "{kind}")\n{steps}32. gate() after $31\n33. finish($1)'


@pytest.mark.parametrize(("kind", "path"), [("text", ""), ("rows", ""), ("rows", ".rows")])
async def test_the_journal_stores_a_value_once(tmp_path, kind, path):
    async with parl.connect(large.app, data_dir=tmp_path) as client:
        run = await client.submit(plan=sharing(kind, path))
        await reaches(run, 32, "WAITING")
        await run.approve(32)
        outcome = await run.result()
    assert len(encode(outcome)) < 700_000 and read_outcome(encode(outcome)) == outcome
    assert (tmp_path / "journal.sqlite").stat().st_size < 2_000_000
    async with parl.connect(data_dir=tmp_path) as client:
        assert await (await client.get(run.request_id)).result() == outcome


async def test_a_fleet_stores_a_value_once_and_restores_it(fleet):
    orchestrator, _ = await fleet.serve("orchestrator", "executor-python", app=APP)
    async with fleet.connect() as client:
        run = await client.submit(plan=sharing("text", ""))
        await reaches(run, 32, "WAITING")
        await asyncio.to_thread(orchestrator.stop)
        await asyncio.to_thread(orchestrator.start)
        await run.approve(32)
        outcome = await run.result()
    assert outcome.steps[31].args == {"value": [31, {"doc": "x" * 600_000}]}
    with Redis.from_url(fleet.settings["redis"]) as redis:
        blobs = redis.scan_iter(f"{fleet.topics.prefix}:*:blob:*")
        assert sum(map(redis.strlen, blobs)) < 7 * 600_000  # And not once for each of 30 calls.
