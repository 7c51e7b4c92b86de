"""Runs outlive their orchestrator, through the changelog."""

import asyncio
import os
import signal

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from parl_infra.kafka.cluster import Cluster
from parl_orchestrator.fleet.faust_app import FaustGroup
from parl_schemas.settings import Settings
from tests.harness.tools import noted
from tests.harness.waiting import reaches, until


@pytest.fixture
def fleet(fleet):
    fleet.settings |= {"partitions": 1, "app": "tests.harness.tools:app"}
    return fleet


async def checkpointed(fleet):
    """Waits for a marker that covers the whole log, and gives its offset."""

    async def marker():
        end = len(await fleet.read(fleet.topics.runs))
        markers = [v for k, v in await fleet.read(fleet.topics.changelog) if v and k.endswith("/#")]
        return markers and markers[-1]["offset"] == end and end

    return await until(marker)


async def cut_the_log(fleet, offset):
    admin = AIOKafkaAdminClient(bootstrap_servers=fleet.settings["kafka"])
    await admin.start()
    await admin.delete_records({TopicPartition(fleet.topics.runs, 0): RecordsToDelete(offset)})
    await admin.close()


@pytest.mark.parametrize("size", [10, 1_200_000])
async def test_another_orchestrator_finishes_a_killed_ones_run_from_the_changelog(fleet, size):
    first, _ = await fleet.serve("orchestrator", "executor-python", snapshot_interval_ms=20)
    plan = f"1. big({size})\n2. read('b', 'go') after $1\n3. finish([len($1), $2])"
    async with fleet.connect() as client:
        run = await client.submit(plan=plan)
        await until(lambda: "read b" in noted(fleet.directory))
        await cut_the_log(fleet, await checkpointed(fleet))  # Now only the changelog has the run.
        first.kill()
        (fleet.directory / "go").touch()
        await fleet.serve("orchestrator")
        assert (await run.result()).answer == [size, "read b"]
    assert noted(fleet.directory) == ["big", "read b"]

    async def one_epoch_and_no_snapshot():
        live = [
            key for key, value in dict(await fleet.read(fleet.topics.changelog)).items() if value
        ]
        return (
            not any(run.request_id in key for key in live) and sum(k[-1] == "#" for k in live) == 1
        )

    await until(one_epoch_and_no_snapshot)


async def test_what_a_stale_owner_writes_late_is_ignored(fleet):
    first, _ = await fleet.serve("orchestrator", "executor-python")
    async with fleet.connect() as client:
        run = await client.submit(plan="1. read('a', 'go')\n2. read('b', 'end') after $1")
        await checkpointed(fleet)
        stale = {k: v for k, v in await fleet.read(fleet.topics.changelog) if v and k != "claim"}
        await asyncio.to_thread(first.stop)
        (second,) = await fleet.serve("orchestrator")
        (fleet.directory / "go").touch()
        await until(lambda: "read b" in noted(fleet.directory))
        await cut_the_log(fleet, await checkpointed(fleet))
        second.kill()
        for key, value in stale.items():  # The newest records of the topic, from the oldest state.
            await fleet.produce(fleet.topics.changelog, key, value)
        await fleet.serve("orchestrator")
        (fleet.directory / "end").touch()
        assert (await run.result()).answer == "read b"


async def test_an_orchestrator_that_freezes_and_wakes_changes_no_outcome(fleet):
    first, _ = await fleet.serve("orchestrator", "executor-python")
    async with fleet.connect() as client:
        run = await client.submit(plan="1. email('ann', 'go')\n2. email('bob') after $1\n3. pay(1)")
        await reaches(run, 3, "WAITING")
        os.kill(first.pid, signal.SIGSTOP)
        (fleet.directory / "go").touch()
        (second,) = await fleet.serve("orchestrator")
        await reaches(run, 2, "SUCCESS")
        os.kill(first.pid, signal.SIGCONT)
        second.kill()
        await run.approve(3)
        assert (await run.result()).answer == "pay 1"
    assert noted(fleet.directory) == ["email ann", "email bob", "pay 1"]
    outcomes = await fleet.values(fleet.topics.outcomes, run.request_id)
    assert outcomes == [outcomes[0]] * len(outcomes)


async def test_an_orchestrator_joins_with_three_of_eight_results_in(fleet, model):
    fleet.settings |= {"partitions": 2}
    await fleet.serve("orchestrator", "executor-python", "planner", **model.settings)
    plan = "".join(f"{n}. read('{n}', '{'go' if n > 3 else ''}')\n" for n in range(1, 9))
    requests = []

    def respond(request):
        requests.append(text := request["messages"][-1]["content"])
        return ["All eight."] if text.startswith("Results") else [plan]

    model.responder = respond
    async with fleet.connect() as client:
        # One on each partition, so that whichever moves has a run.
        runs = [await client.submit("Read them", request_id=id) for id in ("a", "d")]
        for run in runs:
            for step in (1, 2, 3):
                await reaches(run, step, "SUCCESS")
        await fleet.serve("orchestrator")
        (fleet.directory / "go").touch()
        outcomes = [await run.result() for run in runs]
    assert [(o.answer, o.usage.model_calls) for o in outcomes] == [("All eight.", 2)] * 2
    assert [text.count(" returned ") for text in requests if text.startswith("Results")] == [8, 8]


async def test_the_private_names_of_faust_that_the_host_uses_are_still_there(fleet, tmp_path):
    cluster, assigned = Cluster(Settings(**fleet.settings)), asyncio.Event()
    await cluster.create_core_topics()

    async def on_assigned(numbers):
        assigned.set()

    async def ignore(*arguments):
        pass

    source = FaustGroup(cluster, str(tmp_path), on_assigned, ignore)
    running = asyncio.create_task(source.run())
    try:
        await asyncio.wait_for(assigned.wait(), 60)
        assert source._consumer.paused() == source._consumer.assignment() != set()
        checking = type(source._app.consumer).verify_all_partitions_active
        assert "verify_event_path" in checking.__code__.co_names
        assert source.member.id
        await source.member.check_for_rebalance()
        await source.commit({0: 0})
        assert source._committed == {0: 0}
    finally:
        await source.stop()
        await running
