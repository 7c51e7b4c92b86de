"""Storing again what format 1 left in Redis."""

import asyncio

from parl.stack import RedisServer
from parl_infra.fleet import FleetConnection
from parl_infra.redis.views import Views
from parl_infra.tasks import now_ms
from parl_orchestrator.fleet.older_outcomes import rewrite_older_outcomes
from parl_schemas.codec import encode
from parl_schemas.outcomes import Outcome, Status, StepOutcome
from parl_schemas.settings import Settings
from parl_schemas.summaries import summarize
from tests.harness.replica import ask


async def test_a_summary_of_format_1_gives_way_to_one_that_shows_a_write_in_doubt(fleet):
    doubted = StepOutcome("wire", Status.UNKNOWN, {})
    times = {"created_at": now_ms(), "ended_at": now_ms()}
    run = Outcome(request_id="r", status=Status.FAILED, superseded=[doubted], **times)
    older = summarize(run.model_copy(update={"superseded": []}))
    async with FleetConnection.open(Settings(**fleet.settings), service=True) as link:
        store, value = link.store, b'{"v":1,"revision":0,"record":%b}' % encode(run)
        await store.client.set(store.key("tenant:default:outcome:r"), value, ex=600)
        await store.client.set(store.key("tenant:default:dag:r"), encode(older), ex=600)
        await rewrite_older_outcomes(link)
        (summary,) = await Views(store, 600_000).summaries("default", ["r"])
    assert summary.needs == ["settlement"]


async def test_a_user_that_may_not_scan_gets_one_warning_and_no_outage(fleet, tmp_path, caplog):
    with RedisServer(tmp_path / "redis") as redis:
        ask(redis, "ACL SETUSER", "default", "-scan")
        settings = Settings(**fleet.settings | {"redis": redis.address})
        async with FleetConnection.open(settings, service=True) as link, asyncio.timeout(10):
            await rewrite_older_outcomes(link)
            assert not link.store.down
            assert await link.store.get("parl:outcomes-rewritten") is None
    assert caplog.text.count("may not call SCAN") == 1
