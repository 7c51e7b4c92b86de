"""Runs' views, on a real Redis."""

from hashlib import sha256
from secrets import token_hex

import pytest

from parl_infra.redis.store import RedisStore
from parl_infra.redis.stored_outcomes import _DICTIONARY, StoredOutcomes
from parl_infra.redis.views import View, Views
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.outcomes import Outcome, Status, StepOutcome
from parl_schemas.settings import Settings
from parl_schemas.summaries import Selection, summarize

RUN = ("default", "r")


@pytest.fixture
async def store(redis):
    store = RedisStore(redis.address, Settings(topic_prefix=f"t{token_hex(4)}"))
    yield store
    await store.close()


@pytest.fixture
def views(store):
    return Views(store, 600_000)


def outcome(output="x", step_status=Status.SUCCESS, **fields):
    now = now_ms()
    steps = {1: StepOutcome("look", step_status, {"n": 1}, output)}
    usual = {"status": Status.SUCCESS, "created_at": now, "ended_at": now, "steps": steps}
    return Outcome(request_id="r", **usual | fields)


def ended(run):
    return View.of_outcome(run, encode(run))


def live(**fields):
    return View.of_summary(summarize(outcome(status=Status.RUNNING, ended_at=None, **fields)))


async def stored_summary(store):
    return await store.client.get(store.key("tenant:default:dag:r"))


async def test_a_small_run_keeps_only_its_outcome_and_a_late_summary_does_not_hide_it(store, views):
    assert await views.exist([RUN]) == [False]
    await views.write([live()])
    assert (await views.summaries("default", ["r"]))[0].status == "RUNNING"
    assert await views.exist([RUN, ("default", "other")]) == [True, False]
    await views.write([ended(run := outcome())])
    assert await stored_summary(store) is None
    assert await views.exist([RUN]) == [True]
    assert await views.outcomes([RUN]) == [encode(run)]
    assert await store.client.strlen(store.key("tenant:default:outcome:r")) < len(encode(run)) / 2
    await views.write([live()])
    assert await views.summaries("default", ["other", "r"]) == [None, summarize(run)]


async def test_a_large_run_is_listed_without_reading_its_outcome(store, views):
    await views.write([ended(run := outcome("x" * 10_000))])
    await store.client.delete(store.key("tenant:default:outcome:r"))
    assert await views.summaries("default", ["r"]) == [summarize(run)]


async def test_nothing_older_replaces_an_amendment(store, views):
    first, erased = outcome(error="private"), outcome(None, revision=7, forgotten=True)
    for view in (ended(first), ended(erased), ended(first), live(error="private")):
        await views.write([view])
    assert await views.outcomes([RUN]) == [encode(erased)]
    assert await stored_summary(store) == encode(summarize(erased))


@pytest.mark.parametrize("status", [Status.FAILED, Status.SUCCESS])
async def test_a_run_with_a_write_in_doubt_is_listed_as_waiting(views, status):
    await views.write([ended(run := outcome(step_status=Status.UNKNOWN, status=status))])
    waiting = await views.recent(Selection("default", may_wait=True), None, 9)
    assert waiting == [(run.created_at, "r")]


async def test_an_outcome_of_format_1_opens_and_can_be_amended(store, views):
    value = b'{"v":1,"revision":0,"record":%b}' % encode(run := outcome())
    await store.client.set(store.key("tenant:default:outcome:r"), value, ex=600)
    assert await views.outcomes([RUN]) == [encode(run)]
    await views.write([ended(amended := outcome(revision=1))])
    assert await views.outcomes([RUN]) == [encode(amended)]


async def test_a_damaged_outcome_spoils_no_other_run_and_keeps_its_id_taken(store, views):
    await views.write([ended(run := outcome())])
    key = store.key("tenant:default:outcome:")
    await store.client.set(f"{key}cut", (await store.client.get(f"{key}r"))[:-5], ex=600)
    assert await views.summaries("default", ["cut", "r"]) == [None, summarize(run)]
    damaged, whole = await views.outcomes([("default", "cut"), RUN])
    assert damaged is not None and whole == encode(run)


def test_an_outcome_of_format_2_opens():
    frame = "28b52ffd206b950000287270227d7d03001ae51a7e459c67e51341"
    assert StoredOutcomes().record(b'{"v":2,"revision":0}' + bytes.fromhex(frame)) == (
        b'{"v":1,"request_id":"r","tenant":"default","type":"outcome","status":"SUCCESS",'
        b'"parent":{"request_id":"p"}}'
    )
    assert sha256(_DICTIONARY).hexdigest().startswith("2109b4b65d9f7622")
