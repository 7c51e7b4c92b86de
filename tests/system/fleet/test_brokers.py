"""Brokers that refuse a setting or a topic, or that lose records."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

import parl
from parl_infra.kafka import topic_config
from parl_infra.kafka.cluster import Cluster
from parl_infra.telemetry import server_errors
from parl_schemas.settings import Settings
from tests.harness.replica import ask
from tests.harness.waiting import reaches, until
from tests.services.executor_wasm import wat
from tests.system.secured.support import doctor


@pytest.fixture
def cluster(fleet):
    fleet.settings |= {"partitions": 1, "unserved_timeout_ms": 120_000}
    return Cluster(Settings(**fleet.settings))


@pytest.fixture
def serve(fleet, cluster):
    return lambda name="orchestrator": fleet.start(name, wait=False).ready()


@pytest.fixture
def paid(app):
    paid = []
    app.add(lambda order: paid.append(order), name="pay", idempotent=False, retries=1)
    app.add(lambda order: order, name="look", idempotent=True, retries=1)
    app.add(lambda: 1, name="confirm", idempotent=False, approval=True)
    return paid


@asynccontextmanager
async def admin_of(cluster):
    admin = AIOKafkaAdminClient(bootstrap_servers=cluster.brokers)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def expire(cluster, topic):
    """As retention would, with all that the topic has."""
    end = (await cluster.end_offsets(topic, [0]))[0]
    async with admin_of(cluster) as admin:
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(end)})


async def test_a_setting_that_only_helps_is_given_up_if_it_is_refused(cluster, monkeypatch):
    def tunings(settings, name):
        sizes = {cluster.topics.changelog: [1, 50 << 20], cluster.topics.catalog: [1]}
        return [{"segment.bytes": str(size)} for size in sizes.get(name, ())]

    monkeypatch.setattr(topic_config, "tunings", tunings)
    await cluster.create_core_topics()
    await cluster.check_topics(cluster.topics.core)
    (changelog,) = await cluster.describe([cluster.topics.changelog])
    assert changelog.config["segment.bytes"] == str(50 << 20)


def test_what_is_needed_is_what_confluent_cloud_lets_a_user_set():
    editable = {"cleanup.policy", "delete.retention.ms", "message.timestamp.type"}
    editable |= {"min.compaction.lag.ms", "min.insync.replicas", "retention.ms"}
    settings = Settings(kafka="broker:9092")
    for name in Cluster(settings).topics.core:
        assert topic_config.desired(settings, name, 4, 3).config.keys() <= editable


async def test_a_refused_topic_fails_only_its_own_calls(fleet, cluster, serve, start, app, paid):
    await asyncio.gather(serve(), start(fleet, app))
    async with admin_of(cluster) as admin, fleet.connect() as client:
        for topic in (fleet.topics.tool("pay"), fleet.topics.plan_requests):
            tiny = ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": "10"})
            await admin.alter_configs([tiny])

        async def is_tiny():
            return (await cluster.describe([topic]))[0].config["max.message.bytes"] == "10"

        await until(is_tiny)
        runs = [client.run(plan="1. pay(1)"), client.run("Anything")]
        runs += [client.run(plan=f"1. look({n})") for n in range(10)]
        write, question, *reads = await asyncio.gather(*runs)
    assert write.steps[1].status == "FAILED" and not paid
    assert f"Kafka refuses records for the topic {fleet.topics.tool('pay')}" in write.error
    assert f"Kafka refuses records for the topic {topic}" in question.error
    assert [outcome.answer for outcome in reads] == list(range(10))


async def test_lost_calls_end_their_runs(fleet, cluster, serve, start, app, paid, caplog):
    _, executor = await asyncio.gather(serve(), start(fleet, app))
    topic = fleet.topics.tool("pay")
    async with fleet.connect() as client:
        await client.run(plan="1. pay(0)")
        await executor.stop()
        lost = await client.submit(plan="1. pay(1)")
        await fleet.values(topic, lost.request_id)
        await expire(cluster, topic)
        kept = await client.submit(plan="1. pay(2)\n2. confirm() after $1")
        await start(fleet, app)
        outcome = await lost.result()
        await reaches(kept, 2, "WAITING")
        await kept.approve(2)
        assert (await kept.result()).status == "SUCCESS"
    cause = f"Kafka lost the records 1 to 1 of {topic}[0]"
    assert cause in outcome.error and outcome.steps[1].status == "CANCELLED" and paid == [0, 2]
    assert cause in caplog.text and cause in await doctor(**fleet.settings)
    assert server_errors.families()[-1].values[topic,] == 1


async def test_a_lost_turn_ends_its_run_though_no_executor_had_read_before(fleet, cluster, serve):
    await serve()
    async with fleet.connect() as client:
        await client.deploy("hello", wat.agent([wat.finish("hi")]), version="1")
        run = await client.submit(agent="hello", intent={})
        await fleet.values(fleet.topics.turns, run.request_id)
        await expire(cluster, fleet.topics.turns)
        await serve("executor-wasm")
        assert f"of {fleet.topics.turns}[0], and with them work" in (await run.result()).error
        assert (await client.run(agent="hello", intent={})).answer == "hi"


@pytest.mark.parametrize("how", ["expired", "made again"])
async def test_a_lost_log_ends_its_live_runs(fleet, cluster, redis, serve, start, app, paid, how):
    orchestrator, _ = await asyncio.gather(serve(), start(fleet, app))
    async with fleet.connect() as client:
        await asyncio.gather(*(client.run(plan=f"1. look({n})") for n in range(10)))
        ask(redis, "DEL", *ask(redis, "KEYS", f"{fleet.topics.prefix}*parl:born"))  # A late fence.
        parked = await client.submit(plan="1. confirm()")
        await reaches(parked, 1, "WAITING")
        await asyncio.to_thread(orchestrator.stop)
        unread = await client.submit(plan="1. pay(1)")
        if how == "expired":
            await expire(cluster, fleet.topics.runs)
        else:
            async with admin_of(cluster) as admin:
                await admin.delete_topics([fleet.topics.runs])

            async def is_gone():
                return not await cluster.describe([fleet.topics.runs])

            await until(is_gone)
        await serve()
        assert (
            "so steps may have run that this outcome does not show" in (await parked.result()).error
        )
        with pytest.raises(parl.UnknownRun, match="Kafka lost the records"):
            await unread.result()
        assert (await client.run(plan="1. pay(2)")).status == "SUCCESS"
    assert paid == [2]
