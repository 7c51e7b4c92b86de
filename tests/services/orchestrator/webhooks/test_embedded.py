import asyncio
import time
from base64 import b64encode
from datetime import datetime

import pytest
from standardwebhooks import Webhook

import parl
from parl_infra.tasks import now_ms
from parl_orchestrator.webhooks.hook import MAX_IN_FLIGHT, open_hooks
from parl_schemas.messages import Notice
from parl_schemas.settings import Settings
from tests.guest.rust import rust_probe
from tests.harness.waiting import reaches, until
from tests.system.wasm_agents.intents import call, child


@pytest.fixture
def connect(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("parl_orchestrator.webhooks.hook._GRACE_MS", 25_000)

    def connect(drain_timeout_ms=25_000, **webhooks):
        settings = {"data_dir": tmp_path, "drain_timeout_ms": drain_timeout_ms}
        return parl.connect(shop, webhooks=webhooks, **settings)

    return connect


async def test_each_event_is_signed_and_goes_to_those_who_want_it(connect, receiver):
    async with connect(
        all=receiver.table("all"),
        failures=receiver.table("failures", events=["run.failed"]),
        acme=receiver.table("acme", tenants=["acme"]),
    ) as client:
        await client.run(plan="1. fine()", request_id="good")
        failed = await client.run(plan="1. broken()", request_id="bad", tenant="acme")
        doubtful = await client.run(plan="1. fine()\n2. charge()", request_id="doubt")
        run = await client.submit(plan="1. pay(5)", request_id="wait")
        waiting = await reaches(run, 1, "WAITING")
        await run.cancel()
        await run.result()
        await until(lambda: len(receiver.posts) >= 7)
    assert receiver.told("acme") == [("bad", "run.failed")]
    assert receiver.told("failures") == [("bad", "run.failed"), ("doubt", "run.failed")]
    events = {(p.event["data"]["request_id"], p.event["type"]): p.event for p in receiver.at("all")}
    assert len(receiver.at("all")) == len(events) == 4
    bad = events["bad", "run.failed"]
    assert bad["data"] == {"request_id": "bad", "tenant": "acme", "error": failed.error}
    assert round(datetime.fromisoformat(bad["timestamp"]).timestamp() * 1000) == failed.ended_at
    unknown = events["doubt", "step.unknown"]["data"]
    assert (unknown["step"], unknown["tool"], unknown["error"]) == (2, "charge", doubtful.error)
    asked = events["wait", "step.waiting"]["data"]
    assert (asked["step"], asked["tool"], asked["args_hash"]) == (1, "pay", waiting.args_hash)


async def test_no_secret_argument_is_sent(connect, receiver):
    async with connect(all=receiver.table("all")) as client:
        run = await client.submit(plan='1. unlock("hunter2")')
        await reaches(run, 1, "WAITING")
        await run.approve(1)
        assert "is wrong" in (await run.result()).error
        await client.run(plan="1. unlock(pin=hunter2 +)")
        await until(lambda: len(receiver.posts) >= 4)
    for post in receiver.posts:
        assert b"hunter2" not in post.body
        assert post.event["data"].keys() <= {"request_id", "tenant", "step", "tool", "waits_for"}


async def test_a_child_tells_only_of_its_unknown_step_and_passes_up_no_secret(connect, receiver):
    async with connect(all=receiver.table("all")) as client:
        await client.deploy("probe", rust_probe(), version="1")
        await client.run(agent="probe", intent=child(call("charge")), request_id="parent")
        await until(lambda: len(receiver.posts) >= 3)
    told = [(id == "parent", event) for id, event in receiver.told("all")]
    assert sorted(told) == [(False, "step.unknown"), (True, "run.failed"), (True, "step.unknown")]
    assert not any("error" in post.event["data"] for post in receiver.posts)


async def test_a_script_that_ends_with_its_run_still_tells(connect, receiver):
    async with connect(all=receiver.table("all")) as client:
        await client.run(plan="1. broken()", request_id="bad")
    assert receiver.told("all") == [("bad", "run.failed")]


@pytest.mark.parametrize("status", [503, None])
async def test_what_is_unsent_goes_after_a_restart_with_the_same_id(connect, receiver, status):
    receiver.statuses["all"] = status
    async with connect(0, all=receiver.table("all")) as client:
        await client.run(plan="1. broken()", request_id="bad")
        await until(lambda: len(receiver.posts) >= (3 if status else 1))
    receiver.statuses.clear()
    async with connect(all=receiver.table("all"), new=receiver.table("new")):
        await until(lambda: receiver.told("all"))
    assert len({(post.path, post.id, post.body) for post in receiver.posts}) == 1


async def test_a_resumed_run_does_not_ask_again(connect, receiver):
    async with connect(all=receiver.table("all")) as client:
        await client.submit(plan="1. pay(5)", request_id="wait")
        await until(lambda: receiver.posts)
    async with connect(all=receiver.table("all")) as client:
        run = await client.get("wait")
        await run.deny(1)
        await until(lambda: len(receiver.told("all")) == 2)
    assert [post.event["type"] for post in receiver.posts] == ["step.waiting", "run.failed"]


async def test_a_silent_address_holds_up_no_other_and_no_run(connect, receiver):
    receiver.statuses["silent"] = None
    silent = receiver.table("silent", timeout_ms=600_000)
    async with connect(0, silent=silent, all=receiver.table("all")) as client:
        await asyncio.gather(*(client.run(plan="1. broken()") for _ in range(120)))
        await until(
            lambda: len(receiver.at("all")) == 120 and receiver.at("silent")[MAX_IN_FLIGHT - 1 :]
        )
    assert len(receiver.at("silent")) == MAX_IN_FLIGHT


async def attempt(table, age_ms=0):
    notice = Notice(request_id="r", id="ab", kind="failed", at=now_ms() - age_ms)
    async with open_hooks(Settings(webhooks={"pager": table})) as (hook,):
        return await hook.attempt(notice)


async def test_the_wait_grows_with_the_events_age_up_to_an_hour(receiver):
    receiver.statuses["a"] = 500
    table = receiver.table("a", backoff_ms=120_000)
    assert 120_000 <= await attempt(table) <= 150_000
    assert 600_000 <= await attempt(table, 600_000) <= 850_000
    assert 3_600_000 <= await attempt(table, 86_400_000) <= 4_500_000
    receiver.headers["Retry-After"] = "900"
    assert await attempt(table) == 900_000


async def test_it_gives_up_in_the_end_or_on_410_and_never_logs_the_url(receiver, caplog):
    receiver.statuses |= {"token": 500, "gone": 410, "silent": None}
    assert await attempt(receiver.table("token", give_up_ms=1000), 1000) is None
    assert await attempt(receiver.table("gone")) is None
    assert await attempt(receiver.table("silent", timeout_ms=20))
    assert await attempt(receiver.table("token") | {"url": f"https{receiver.url[4:]}/token"})
    logged = [record.getMessage() for record in caplog.records if record.name == "parl"]
    assert logged[0] == "webhook pager: gave up on run.failed of run default/r: HTTP 500"
    assert len(logged) == 4 and "token" not in "".join(logged)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_a_failure(receiver, status):
    receiver.statuses["old"], receiver.headers["Location"] = status, f"{receiver.url}/new"
    assert await attempt(receiver.table("old"))
    assert [post.path for post in receiver.posts] == ["old"]


async def test_two_keys_both_sign_and_the_time_is_the_attempts(receiver, monkeypatch):
    other = "whsec_" + b64encode(b"x" * 24).decode()
    monkeypatch.setenv("NEXT_SECRET", other + "\n")
    monkeypatch.setenv("HOOK_URL", f"{receiver.url}/a")
    began = int(time.time())
    await attempt({"url": "$HOOK_URL", "secret": "$NEXT_SECRET $HOOK_SECRET"}, 86_400_000)
    (post,) = receiver.posts
    assert Webhook(other).verify(post.body, post.headers) == post.event
    assert int(post.headers["webhook-timestamp"]) >= began
