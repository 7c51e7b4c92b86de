"""Members of a consumer group, in the test's own process, and what Kafka and Redis say of them."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.clients import GroupMember
from parl_infra.tasks import cancel
from parl_infra.workers.roster import Entry, Roster
from parl_infra.workers.worker import Worker
from parl_schemas.settings import Settings
from tests.harness.waiting import PATIENCE_S, until

# No test is patient enough to see this session lapse. Faust allows no more than 90 s.
LONG_SESSION_MS = (PATIENCE_S + 29) * 1000


class Member:
    """A worker of the planners' group. It sends no heartbeat unless the roster changes."""

    def __init__(self, link):
        link.cluster.heartbeat_ms = LONG_SESSION_MS - 1
        self.link, self.jobs, self.stop = link, [], asyncio.Event()
        self.group, self.topic = link.topics.planners, link.topics.plan_requests
        self.worker = Worker(link, self.group, [self.topic], self)
        self._hold, self.worker.membership._hold = self.worker.membership._hold, self._hold_if_seen
        self.running = asyncio.create_task(self.worker.run(lambda: None, self.stop))

    async def _hold_if_seen(self, entry):
        """The others answer a new entry with one heartbeat, which must not overtake the join."""

        async def is_seen():
            is_assigned = self.worker._assigned.is_set()
            return is_assigned or await self.link.cluster.members(self.group) is None

        await until(is_seen)
        await self._hold(entry)

    async def has_joined(self):
        """The group and, unless Redis refuses it, the roster."""
        if not self.worker._assigned.is_set():
            return self.running.done()
        ids = {entry.member_id for entry in await entries(self.link, self.group)}
        return self.place[0] in ids or self.worker.membership._was_cut_off

    async def admits(self, condition):
        """Sends heartbeats until a newcomer's condition holds."""

        async def holds():
            await self.worker.membership._member.check_for_rebalance()
            return condition()

        await until(holds)

    def begin(self, fetched, job):
        self.jobs.append(job)

    async def drain(self, seconds):
        pass

    @property
    def place(self):
        """Changes with any rebalance that this member has heard of."""
        coordinator = self.worker._consumer._coordinator
        return coordinator.member_id, coordinator.generation

    async def owns(self, partitions):
        await until(lambda: self.worker._reading and len(self.worker._partitions) == partitions)

    @asynccontextmanager
    async def bare_peer(self):
        """A consumer that has no entry in the roster, as a member of format 1 has none."""
        options = {"session_timeout_ms": LONG_SESSION_MS, "heartbeat_interval_ms": 80_000}
        consumer = self.link.cluster.consumer(group_id=self.group, **options)
        await consumer.start()
        try:
            consumer.subscribe([self.topic])
            await self.admits(consumer.assignment)
            await self.owns(2)  # Until then it would send no heartbeat for a change of the roster.
            yield SimpleNamespace(id=GroupMember(lambda: consumer).id)
        finally:
            await consumer.stop()

    async def sees_the_death_of(self, peer, owner=""):
        """The peer gets an entry, and its connection closes."""
        roster, entry = Roster(self.link.store, self.group), Entry("0", owner, peer.id)
        async with roster.subscribed(entry):
            await roster.look(entry)
        await until(lambda: _lacks(self.link, self.group, entry))


async def _lacks(link, group, entry):
    return entry not in await entries(link, group)


@asynccontextmanager
async def member(settings):
    settings = Settings(**settings | {"session_timeout_ms": LONG_SESSION_MS})
    async with AsyncExitStack() as stack:
        link = await stack.enter_async_context(FleetConnection.open(settings, service=True))
        one = Member(link)
        stack.push_async_callback(cancel, one.running)
        await until(one.has_joined)
        yield one
        assert link.crash.error is None


async def entries(link, group):
    key = Roster(link.store, group)._key
    found = await link.store.retry_forever(lambda: link.store.client.zrange(key, 0, -1))
    return {Entry(*entry.decode().split(":", 2)) for entry in found}


async def listed(link, group, count, apart_from=frozenset()):
    """The roster, once it has so many entries, and none of these."""

    async def settled():
        found = await entries(link, group)
        return len(found) == count and not found & apart_from and [found]

    return (await until(settled))[0]
