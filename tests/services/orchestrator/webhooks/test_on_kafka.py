import json

from tests.harness.hosts import workers
from tests.harness.waiting import reaches, until


async def checkpointed(fleet):
    logged = len(await fleet.read(fleet.topics.runs))
    changes = await fleet.read(fleet.topics.changelog)
    return any(value and value.get("sent", 0) >= logged for _, value in changes)


async def test_notices_outlive_a_killed_orchestrator(fleet, shop, receiver):
    receiver.statuses |= {"down": 503, "silent": None}
    tables = {name: receiver.table(name) for name in ("all", "down", "silent")}
    fleet.settings |= {"partitions": 1, "session_timeout_ms": 1000}
    (first,) = await fleet.serve("orchestrator", webhooks=json.dumps(tables))
    settings = fleet.settings | {"session_timeout_ms": 6000}
    async with workers(shop, settings), fleet.connect() as client:
        await fleet.produce(fleet.topics.notices, "junk", b"not a notice")
        await client.run(plan="1. charge()", request_id="doubt")
        await reaches(await client.submit(plan="1. pay(5)", request_id="wait"), 1, "WAITING")
        early = [("doubt", "run.failed"), ("doubt", "step.unknown"), ("wait", "step.waiting")]
        await until(lambda: receiver.told("all") == early and len(receiver.at("down")) > 6)
        # Until a checkpoint covers them, a replay gives the notices again, and to every webhook.
        await until(lambda: checkpointed(fleet))

        first.kill()
        del receiver.statuses["down"], tables["silent"]
        tables["new"] = receiver.table("new")
        await fleet.serve("orchestrator", webhooks=json.dumps(tables))
        await client.run(plan="1. broken()", request_id="bad")
        late = [("bad", "run.failed")]
        await until(lambda: receiver.told("down") == receiver.told("all") == late + early)
        assert len({post.id for post in receiver.posts}) == 4
        await until(lambda: late[0] in receiver.told("new"))
    assert receiver.told("new") == late
