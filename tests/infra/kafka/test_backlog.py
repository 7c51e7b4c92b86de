"""Calls that wait in an executor on Kafka: its memory, its commits, and its death."""

import asyncio
import random

from parl_infra.kafka.cluster import Cluster
from parl_infra.workers.progress import read_progress, write_progress
from parl_infra.workers.worker import Worker
from parl_schemas.settings import Settings
from tests.harness import tools
from tests.harness.hosts import KafkaHost, workers
from tests.harness.waiting import until

APP = "tests.harness.tools:app"


def test_progress_never_calls_an_open_offset_done():
    draw = random.Random(1)
    for max_chars in (4000, 60, 0):
        waiting = [100, *sorted(draw.sample(range(101, 3100), 700))]
        done = read_progress(100, write_progress(100, 3100, waiting, max_chars))
        whole = set(range(100, 3100)) - set(waiting)
        assert done == whole if max_chars == 4000 else done < whole
    assert read_progress(5, "v1:not base64") == read_progress(5, "another tool's") == set()


def _hold(app, **profile):
    go, ran = asyncio.Event(), []

    @app.tool(idempotent=True, **profile)
    async def hold(n: int, text: str):
        ran.append(n)
        await go.wait()

    app.tool(name="free", idempotent=True)(lambda: "moved")
    app.tool(name="text", idempotent=True)(lambda size: "x" * size)
    return go, ran


async def test_a_backlog_past_the_budget_stays_in_kafka(shared_fleet, app, arrived):
    go, ran = _hold(app, max_concurrency=20)
    async with KafkaHost(shared_fleet).serve(app, queue_mb=1) as client:
        run = await client.submit(plan=f'1. for $n in {list(range(4000))}: hold($n, "")')
        await until(lambda: len(arrived) > 600)
        for _ in range(20):
            assert (await client.run(plan="1. free()")).answer == "moved"
        assert len(arrived) < 2000  # 1 MiB of them, and the rest of one pass.
        go.set()
        assert (await run.result()).status == "SUCCESS"
    assert sorted(ran) == list(range(4000))


async def test_large_calls_are_fetched_only_within_the_budget(shared_fleet, app, arrived):
    go, ran = _hold(app)
    async with KafkaHost(shared_fleet).serve(app, queue_mb=1) as client:
        run = await client.submit(plan="1. text(600000)\n2. for $n in [1, 2, 3, 4]: hold($n, $1)")
        await until(lambda: len(ran) == 2)
        assert (await client.run(plan="1. free()")).answer == "moved"
        assert len(ran) == 2
        go.set()
        assert (await run.result()).status == "SUCCESS"


async def test_waiting_calls_move_with_their_partition_and_run_once(
    shared_fleet, app, arrived, monkeypatch
):
    go, ran = _hold(app, max_concurrency=1)
    released, release = set(), Worker._release
    monkeypatch.setattr(Worker, "_release", lambda w, tp: (released.add(tp.topic), release(w, tp)))
    host = KafkaHost(shared_fleet)
    async with host.serve(app) as client:
        run = await client.submit(plan=f'1. for $n in {list(range(40))}: hold($n, "")')
        await until(lambda: len(arrived) == 40 and ran)
        async with workers(app, host.settings, retire=False):
            await until(lambda: len(arrived) > 40 and shared_fleet.topics.tool("hold") in released)
            go.set()
            assert (await run.result()).status == "SUCCESS"
    assert sorted(n for n in ran if n != ran[0]) == [n for n in range(40) if n != ran[0]]


async def test_a_killed_executors_share_comes_back_and_what_overtook_is_not_repeated(fleet):
    settings = {"app": APP, "lease_ms": 1000, "partitions": 1, "global_concurrency_limit": 3}
    _, first = await fleet.serve("orchestrator", "executor-python", **settings)
    cluster = Cluster(Settings(**fleet.settings))

    async def committed():
        commits = await cluster.committed_offsets(fleet.topics.executors("files"))
        return any(read_progress(*commit) == {1} for commit in commits.values())

    async with fleet.connect() as client:
        run = await client.submit(plan='1. scarce("a", "go")\n2. read("slow", "go")')
        await until(lambda: len(tools.noted(fleet.directory)) == 2)
        await client.run(plan='1. read("quick")')
        await until(committed)
        first.kill()
        (fleet.directory / "go").touch()
        await fleet.serve("executor-python", **settings)
        assert (await run.result()).status == "SUCCESS"
        await client.run(plan='1. read("last")')
    again = ["read slow", "scarce a"]
    assert sorted(tools.noted(fleet.directory)) == sorted(
        [*again, *again, "read quick", "read last"]
    )
