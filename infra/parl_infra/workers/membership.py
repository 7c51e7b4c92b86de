"""Removes a dead process from its Kafka group, without waiting for its session to lapse.

Each member has an entry in the group's `Roster`, which is absent once the member's connection to
Redis has closed. The member before it in the ring then sends Kafka a LeaveGroup in its name. Each
change of the roster makes all members send a heartbeat, so they hear of the rebalance at once.

A connection can also close under a living member. Two rules keep that member in its group:

- A member that loses its subscription says so on Kafka, with a `CutOff` record.
- That member may have lost it along with everyone else. So when it is back, it drops the entries
  that are absent, and their members add new ones.

A member with no entry, or one that Kafka refuses to remove, is left to the session time-out.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from secrets import token_hex

from aiokafka.errors import KafkaError
from redis.exceptions import ReadOnlyError, ResponseError

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.clients import GroupMember
from parl_infra.ledger import report_death
from parl_infra.redis.store import REDIS_FAILURES
from parl_infra.tasks import Tasks, first_of, now_ms, wait_for_event
from parl_infra.workers.roster import Entry, Roster
from parl_schemas.codec import encode
from parl_schemas.errors import Unreachable
from parl_schemas.fleet import CutOff

log = logging.getLogger("parl")

_LOOK_EVERY_S = 0.2
_LOOK_ALONE_EVERY_S = 2  # A newcomer's entry ends this wait.
_GRACE_S = 0.3  # For a living member to subscribe again, or for its `CutOff` to arrive.
_RETRY_S, _MAX_RETRY_S = 0.05, 5


class Membership:
    def __init__(self, fleet: FleetConnection, group: str, member: GroupMember) -> None:
        self.owner = ""
        """The name on this process's claims in the ledger. Set it before `watching`."""
        self._fleet = fleet
        self._group = group
        self._member = member
        self._roster = Roster(fleet.store, group)
        self._death_key = f"parl:death:{group}"
        self._listed: Entry | None = None
        self._was_cut_off = self._has_warned = False
        self._pause_s = _RETRY_S
        self._look_now, self._heartbeat_now = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Enter before joining the group, and exit after leaving it."""
        tasks = Tasks(self._fleet.crash)
        tasks.spawn(self._stay_listed())
        tasks.spawn(self._send_heartbeats())
        try:
            yield
        finally:
            await tasks.cancel()

    async def last_death(self) -> int:
        """When a dead member was last removed, or 0 if that was over a session ago."""
        return int(await self._fleet.store.get(self._death_key) or 0)

    async def _stay_listed(self) -> None:
        while True:
            # Kafka gives the id as the join begins. So a newcomer removes a dead member while that
            # join is pending, and the group is never empty, which would delay its next rebalance.
            while not (member_id := self._member.id):
                await asyncio.sleep(_RETRY_S)
            try:
                await self._hold(Entry(token_hex(8), self.owner, member_id))
            except REDIS_FAILURES as error:
                await self._on_failure(error)
                await asyncio.sleep(self._pause_s)
                self._pause_s = min(self._pause_s * 2, _MAX_RETRY_S)

    async def _hold(self, own: Entry) -> None:
        """Keeps the entry for as long as the member keeps its id."""
        async with self._roster.subscribed(own) as connection:
            try:
                await first_of(self._roster.listen(connection, self._on_change), self._watch(own))
            except asyncio.CancelledError:
                await self._unlist()
                raise
            await self._unlist()

    async def _unlist(self) -> None:
        if (own := self._listed) is not None:
            with suppress(*REDIS_FAILURES):
                await self._roster.remove(own)
            self._listed = None

    async def _on_failure(self, error: Exception) -> None:
        fleet = self._fleet
        if self._listed is not None:
            record = CutOff(group=self._group, subscription=self._listed.subscription)
            fleet.outbox.send(fleet.topics.catalog, record.name.encode(), encode(record))
        self._listed, self._was_cut_off = None, True
        if isinstance(error, ReadOnlyError):  # The store must reconnect, to reach the new primary.
            await fleet.store.record_failure(error, "write")
        elif isinstance(error, ResponseError):
            self._warn(f"Redis said: {error}")

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            text = "a dead member of %s may keep its partitions for session_timeout_ms. %s"
            log.warning(text, self._group, cause)

    def _on_change(self) -> None:
        self._look_now.set()
        self._heartbeat_now.set()

    async def _send_heartbeats(self) -> None:
        while await self._heartbeat_now.wait():
            self._heartbeat_now.clear()
            await self._member.check_for_rebalance()

    async def _watch(self, own: Entry) -> None:
        while self._member.id == own.member_id:
            self._look_now.clear()
            listed, self._listed = self._listed, own  # Redis may add it, and the reply be lost.
            try:
                absent, has_peers = await self._roster.look(own, drop_absent=self._was_cut_off)
            except ResponseError:
                self._listed = listed
                raise
            self._was_cut_off, self._pause_s = False, _RETRY_S
            if absent:
                await asyncio.sleep(_GRACE_S)
                if absent := absent & (await self._roster.look(own))[0]:
                    await self._remove(absent)
            else:
                pause_s = _LOOK_EVERY_S if has_peers else _LOOK_ALONE_EVERY_S
                await wait_for_event(self._look_now, pause_s)

    async def _remove(self, absent: set[Entry]) -> None:
        fleet, settings = self._fleet, self._fleet.settings
        dead = [entry for entry in absent if entry.subscription not in fleet.catalog.known.cut_off]
        if dead:
            # Before the rebalance, in which the partitions' next owners read it.
            await fleet.store.put(self._death_key, b"%d" % now_ms(), settings.session_timeout_ms)
        for entry in dead:
            try:
                if await fleet.cluster.remove_member(self._group, entry.member_id):
                    log.warning("%s has died, and is removed from %s", entry.member_id, self._group)
                    if entry.owner:
                        await report_death(fleet.store, entry.owner, settings.lease_ms)
            except (KafkaError, Unreachable) as error:
                self._warn(f"Kafka did not remove {entry.member_id}: {error.__cause__ or error!r}")
        await self._roster.remove(*absent)
