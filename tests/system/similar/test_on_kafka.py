from redis.asyncio import Redis

from tests.harness.fleet import Fleet
from tests.harness.hosts import workers
from tests.harness.waiting import reaches, until
from tests.system.similar.test_embedded import OSLO, like


async def test_the_index_is_rebuilt_after_redis_is_lost(kafka, redis8, shop, model, tmp_path):
    async def all_found():
        return [
            await like(client, "coat in norway", 9),
            await like(client, "flooded warehouse", tenant="acme"),
            await like(client, "refund A-17", tenant="acme"),
        ] == [["coat"], ["kettle"], ["waits"]]

    model.says(OSLO)
    model.says(OSLO)
    with Fleet(kafka.address, redis8.address, tmp_path) as fleet:
        fleet.settings |= {"partitions": 2, "session_timeout_ms": 6000}
        await fleet.serve("orchestrator", embedder="local", index_interval_ms=100)
        planning = {"embedder": "local", "plan_examples": 1, "plan_examples_timeout_ms": 60_000}
        async with (
            workers(shop, fleet.settings | model.settings | planning),
            fleet.connect() as client,  # With no embedder of its own.
            Redis.from_url(redis8.address) as redis,
        ):
            await fleet.produce(fleet.topics.outcomes, "junk", b"not an outcome")
            await client.run("Do I need a coat in Norway?", request_id="coat")
            await client.run(plan='1. stock("kettle")', request_id="kettle", tenant="acme")
            run = await client.submit(plan='1. refund("A-17")', request_id="waits", tenant="acme")
            await reaches(run, 1, "WAITING")
            await until(all_found)
            key = f"{fleet.topics.prefix}:tenant:acme:similar:local1:runs"
            assert await redis.type(key) == b"vectorset"
            assert await redis.execute_command("VDIM", key) == 128

            await redis.flushall()
            await until(all_found)
            await until(lambda: redis.keys("*:tenant:default:similar:local1:plans"))
            await client.run("Do I need a coat in Peru?")
    assert OSLO in model.requests[-1]["messages"][-1]["content"]
