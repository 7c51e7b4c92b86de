"""Services drain on SIGTERM, and ride out the loss of Redis and a restart of Kafka."""

import asyncio
import json
import os
import signal

import pytest
from redis.asyncio import Redis

import parl
from parl.stack import KafkaServer, RedisServer
from tests.harness.fleet import Fleet
from tests.harness.patience import be_patient
from tests.harness.tools import noted
from tests.harness.waiting import reaches, statuses, until
from tests.system.crashes.test_outages import stay_down

APP = "tests.harness.tools:app"


@pytest.fixture
def redis(tmp_path):
    """One that these tests may harm."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
async def store(redis):
    async with Redis.from_url(redis.address) as client:
        yield client


async def shows_outage(run, moment):
    """The services note an outage only once it is over, and the run may end before that."""

    async def kinds():
        return [p.kind for p in (await run.diagnose()).spent if p.start <= moment < p.end]

    async def is_shown():
        return await kinds() == ["outage"]

    await until(is_shown)


async def test_sigterm_lets_an_executor_finish_its_calls_and_nobody_repeats_them(fleet):
    orchestrator, executor = await fleet.serve("orchestrator", "executor-python", app=APP)
    async with fleet.connect() as client:
        run = await client.submit(plan="1. email('ann', 'go')\n2. read('a', 'go')\n3. pay(1)")
        await until(lambda: len(noted(fleet.directory)) == 2)
        for service in (orchestrator, executor):
            os.kill(service.pid, signal.SIGTERM)
        await until(lambda: not orchestrator.alive)
        assert executor.alive
        (fleet.directory / "go").touch()
        await until(lambda: not executor.alive)
        await fleet.serve("orchestrator", "executor-python", app=APP)
        await run.approve(3)
        assert set(statuses(await run.result()).values()) == {"SUCCESS"}
    assert sorted(noted(fleet.directory)) == ["email ann", "pay 1", "read a"]
    assert [service.log.read_text().count("\n") for service in (orchestrator, executor)] == [1, 1]


async def test_sigterm_lets_a_planner_finish_its_stream(fleet, model):
    _, planner = await fleet.serve("orchestrator", "planner", **model.settings)
    go_on = asyncio.Event()
    model.says("1. fini", go_on, "sh('whole')")
    async with fleet.connect() as client:
        run = await client.submit("Finish")
        await until(lambda: model.requests)
        os.kill(planner.pid, signal.SIGTERM)
        go_on.set()
        assert (await run.result()).answer == "whole"
    await until(lambda: not planner.alive)


async def test_with_redis_down_reads_go_on_and_writes_wait(fleet, redis):
    await fleet.serve("orchestrator", "executor-python", app=APP, prepare=be_patient)
    async with fleet.connect() as client:
        redis.kill()
        write = await client.submit(plan="1. email('ann')")
        assert (await client.run(plan="1. read('a')")).answer == "read a"
        assert noted(fleet.directory) == ["read a"]
        await stay_down()  # A service counts only the time in which it was not held up itself.
        moment = await stay_down()
        await asyncio.to_thread(redis.start)
        assert (await write.result()).answer == "email ann"
        await shows_outage(write, moment)


async def test_summaries_are_small_and_come_back_after_redis_is_emptied(
    kafka, redis, store, tmp_path
):
    with Fleet(kafka.address, redis.address, tmp_path) as fleet:
        await fleet.serve("orchestrator", "executor-python", app=APP)
        ten = {"plan": "".join(f"{n}. email('{'x' * 999}')\n" for n in range(1, 11))}

        async def summaries():
            # The large arguments give the ended run a stored summary.
            keys = [f"{fleet.topics.prefix}:tenant:acme:dag:{id}" for id in ("ten", "parked")]
            return all(found := await store.mget(keys)) and b"ended_at" in found[0] and found

        async with fleet.connect() as client:
            outcome = await client.run(**ten, request_id="ten", tenant="acme")
            await client.submit(plan="1. pay(1)", request_id="parked", tenant="acme")
            before = await until(summaries)
            await store.flushall()
            # At once: it must wait for the rebuild, and not take the name for unused.
            assert await client.run(**ten, request_id="ten", tenant="acme") == outcome
            assert await until(summaries) == before
    assert len(noted(tmp_path)) == 10
    assert len(before[0]) < 2000
    assert json.loads(before[0])["steps"][0].keys() >= {"status", "args_hash", "output_digest"}
    assert json.loads(before[1])["status"] == "WAITING"


async def test_a_write_dispatched_before_redis_was_emptied_ends_unknown(fleet, store):
    _, executor = await fleet.serve("orchestrator", "executor-python", app=APP)
    async with fleet.connect() as client:
        run = await client.submit(plan="1. email('ann', 'go')")
        await until(lambda: noted(fleet.directory))
        executor.kill()
        await store.flushall()
        (fleet.directory / "go").touch()
        await fleet.serve("executor-python", app=APP)
        step = (await run.result()).steps[1]
        assert (step.status, "ledger lost" in step.error) == ("UNKNOWN", True)
        assert (await client.run(plan="1. email('bob')")).status == "SUCCESS"
    assert noted(fleet.directory) == ["email ann", "email bob"]


async def test_an_executor_with_writes_warns_of_a_redis_that_may_lose_them(fleet, store):
    await store.config_set("appendfsync", "everysec")
    await store.config_set("maxmemory-policy", "allkeys-lru")
    (executor,) = await fleet.serve("executor-python", app=APP)
    warning = "appendfsync is everysec, not always; maxmemory-policy is allkeys-lru, not noeviction"
    assert warning in executor.log.read_text()


async def test_retention_empties_redis_and_the_changelog_and_frees_the_name(fleet, store):
    fleet.settings |= {"retention_ms": 1500}
    await fleet.serve("orchestrator", "executor-python", app=APP, business_timeout_ms=3000)
    async with fleet.connect(business_timeout_ms=60_000) as client:
        await client.run(plan="1. email('ann')\n2. big(600000)", request_id="r")
        assert await store.keys("*:tenant:*")

        async def nothing_is_left():
            changelog = dict(await fleet.read(fleet.topics.changelog))
            kept = [key for key, value in changelog.items() if value and key[-1] != "#"]
            return kept == ["claim"] and not await store.keys("*:tenant:*")

        await until(nothing_is_left)
        with pytest.raises(parl.UnknownRun):
            await client.get("r")
        assert (await client.run(plan="1. read('a')", request_id="r")).answer == "read a"


async def test_every_service_and_the_client_ride_out_a_restart_of_kafka(redis, model, tmp_path):
    with (
        KafkaServer(tmp_path / "kafka") as kafka,
        Fleet(kafka.address, redis.address, tmp_path) as fleet,
    ):
        names = ("orchestrator", "executor-python", "planner")
        services = await fleet.serve(*names, app=APP, **model.settings)
        model.responder = lambda request: ["Sent."]
        async with fleet.connect(plan_attempts=50) as client:
            run = await client.submit(
                "Send it", plan="1. email('ann', 'go')\n2. email('bob') after $1"
            )
            await reaches(run, 1, "RUNNING")
            await until(lambda: noted(tmp_path))
            kafka.kill()
            (tmp_path / "go").touch()
            moment = await stay_down()
            await asyncio.to_thread(kafka.start)
            assert (await run.result()).answer == "Sent."
            await shows_outage(run, moment)
            assert (await client.run(plan="1. read('a')")).answer == "read a"
        assert [service.alive for service in services] == [True] * 3
    assert noted(tmp_path) == ["email ann", "email bob", "read a"]
