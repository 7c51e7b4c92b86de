"""Who is removed from a group, and who is not. No session lapses here."""

import asyncio
import os
import signal

import pytest

from parl.stack import RedisServer
from parl.stack.ports import HOST
from parl_infra.ledger import AlreadyClaimed, Claim, Ledger
from parl_infra.tasks import now_ms
from parl_schemas.messages import Call
from parl_schemas.records import Failure
from parl_schemas.settings import Settings
from tests.harness.fleet import Fleet
from tests.harness.groups import LONG_SESSION_MS, listed, member
from tests.harness.patience import be_patient
from tests.harness.replica import ask, promote, replica_of
from tests.harness.waiting import until


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    be_patient(monkeypatch.setattr)


@pytest.fixture
def own_redis(kafka, tmp_path):
    with (
        RedisServer(tmp_path / "redis") as redis,
        Fleet(kafka.address, redis.address, tmp_path) as fleet,
    ):
        yield fleet, redis


def as_user(fleet, redis, *rules):
    ask(redis, "ACL SETUSER", "second", "on", ">pw", "~*", "&*", "+@all", *rules)
    return fleet.settings | {"redis": f"redis://second:pw@{HOST}:{redis.port}"}


def write(name, repeatable=True):
    fields = {"call": "1", "step": 1, "attempt": 1, "app": "", "tool": "t", "args": {}}
    fields |= {"timeout_ms": 1, "max_result_bytes": 1, "created_at": 0}
    return Call(request_id=name, repeatable=repeatable, dispatched_at=now_ms() + 1, **fields)


async def size(one):
    """None during a rebalance."""
    members = await one.link.cluster.members(one.group)
    return members and len(members)


async def write_to_each_partition(fleet, one):
    for partition in range(4):
        await fleet.produce(one.topic, "key", b"work", partition=partition)


async def test_a_dead_members_records_are_suspects_however_new(fleet):
    async with member(fleet.settings) as first, first.bare_peer() as peer:
        await write_to_each_partition(fleet, first)
        await until(lambda: len(first.jobs) == 2)
        await first.sees_the_death_of(peer)
        await until(lambda: len(first.jobs) == 4)
        await write_to_each_partition(fleet, first)
        await until(lambda: len(first.jobs) == 8)
        assert [job.suspect for job in first.jobs] == [False] * 2 + [True] * 2 + [False] * 4


async def test_a_start_and_an_orderly_stop_are_one_rebalance_each_and_no_death(fleet):
    async with member(fleet.settings) as first:
        name, generation = first.place
        async with member(fleet.settings) as second:
            await write_to_each_partition(fleet, first)
            await until(lambda: len(first.jobs) == len(second.jobs) == 2)
            second.stop.set()
            await second.running
        await until(lambda: len(first.jobs) == 4)
        assert not any(job.suspect for job in first.jobs)
        assert first.place == (name, generation + 2)


async def test_a_commit_that_a_rebalance_overtakes_costs_no_member_its_place(fleet):
    async with member(fleet.settings) as first:
        coordinator = first.worker._consumer._coordinator

        async def is_rebalancing():
            return await size(first) is None

        async with first.bare_peer():  # It holds the rebalance up until it leaves.
            await write_to_each_partition(fleet, first)
            await until(lambda: len(first.jobs) == 2)
            name, generation = first.place
            coordinator.request_rejoin()
            await until(is_rebalancing)
            first.jobs[0].finish()
            await until(coordinator._commit_lock.locked)
        await first.owns(4)
        await until(lambda: first.worker._reading and not coordinator._commit_lock.locked())
        assert first.place == (name, generation + 1) and not coordinator._rejoin_needed_fut.done()


async def test_a_member_that_is_rejoining_does_not_vouch_for_its_partitions(fleet):
    """Kafka takes its commits again, but another may have had them meanwhile."""
    async with member(fleet.settings) as first:
        worker, has_rejoined, may_go_on = first.worker, asyncio.Event(), asyncio.Event()
        tp = next(iter(worker._partitions))

        async def last_death():
            has_rejoined.set()
            await may_go_on.wait()
            return 0

        assert await worker.has_read_all(tp)
        worker.membership.last_death = last_death
        worker._consumer._coordinator.request_rejoin()
        await until(has_rejoined.is_set)
        assert not await worker.has_read_all(tp)
        may_go_on.set()


async def test_a_member_whose_connection_drops_or_who_is_cut_off_stays(own_redis):
    fleet, redis = own_redis
    async with member(fleet.settings) as first, member(as_user(fleet, redis)) as second:
        link, group, membership = first.link, first.group, first.worker.membership
        remove, look = membership._remove, second.worker.membership._roster.look

        async def remove_after_word(absent):
            """The grace lasts for as long as the word takes to come through Kafka."""
            await until(lambda: {e.subscription for e in absent} <= {*link.catalog.known.cut_off})
            await remove(absent)

        async def look_with_no_reply(own, **options):
            found = await look(own, **options)
            if own not in seconds:
                await asyncio.Event().wait()
            return found

        await first.owns(2)
        before, places = await listed(link, group, 2), (first.place, second.place)
        seconds = {entry for entry in before if entry.member_id == second.place[0]}
        membership._remove = remove_after_word
        second.worker.membership._roster.look = look_with_no_reply
        ask(redis, "CLIENT KILL", "USER", "second")
        await listed(link, group, 2, apart_from=seconds)  # Though it never hears that it is.
        ask(redis, "ACL SETUSER", "second", "off")
        ask(redis, "CLIENT KILL", "USER", "second")
        await listed(link, group, 1)
        assert await size(first) == 2 and (first.place, second.place) == places


@pytest.mark.parametrize("way", ["restart", "failover"])
async def test_a_member_that_sleeps_through_an_outage_of_redis_stays(own_redis, way, tmp_path):
    """It can't say that it is alive. Afterwards its death is seen as usual."""
    fleet, redis = own_redis
    async with member(fleet.settings) as first:
        link, group = first.link, first.group
        planner = fleet.start("planner", False, model="any", session_timeout_ms=LONG_SESSION_MS)
        await first.admits(lambda: " ready\n" in planner.log.read_text())
        await first.owns(2)
        before, place = await listed(link, group, 2), first.place
        with replica_of(redis, tmp_path / "replica") if way == "failover" else redis as next_one:
            os.kill(planner.pid, signal.SIGSTOP)
            if way == "failover":
                promote(next_one, redis, demote=True)
            else:
                redis.kill()
                redis.start()

            def is_back():  # Asks the new primary, whichever the member's store still talks to.
                key = first.worker.membership._roster._key
                found = ask(next_one, "ZRANGE", key, 0, -1)
                return len(found) == 1 and found[0].decode() not in map(str, before)

            await until(is_back)
            os.kill(planner.pid, signal.SIGCONT)
            await listed(link, group, 2, apart_from=before)
            assert await size(first) == 2 and first.place == place
            planner.kill()
            await first.owns(4)


async def test_a_member_with_no_entry_stays(own_redis, caplog):
    """One is of format 1, and the other's user may not ask who listens."""
    fleet, redis = own_redis
    async with member(as_user(fleet, redis, "-pubsub")) as first, first.bare_peer():
        await until(lambda: "may keep its partitions" in caplog.text)
        assert await size(first) == 2 and not ask(redis, "KEYS", "*members*")
        assert not first.link.catalog.known.cut_off
    assert caplog.text.count("may keep its partitions") == 1


async def test_a_dead_members_claim_ends_early_only_if_its_write_is_retried(fleet):
    """A wrong report of a death must not leave a write in doubt."""
    async with member(fleet.settings) as first, first.bare_peer() as peer:
        store, settings = first.link.store, Settings(lease_ms=LONG_SESSION_MS)
        await store.check()
        dead, alive, heir = (Ledger.open(store, settings) for _ in range(3))
        heir.has_retry_left = lambda call: call.request_id != "last"
        kept = [(dead, write("once", False)), (dead, write("last")), (alive, write("elsewhere"))]
        for ledger, call in [*kept, (dead, write("again"))]:
            assert isinstance(await ledger.claim(call), Claim)
        await first.sees_the_death_of(peer, dead.owner)
        assert (await heir.claim(write("again"), wait=False)).failure is Failure.LOST
        for _, call in kept:
            with pytest.raises(AlreadyClaimed):
                await heir.claim(call, wait=False)
