"""One partition of the run log, while this process owns it: every record applied once, in order."""

import asyncio

from parl_infra.kafka.cluster import Fetched, partition_of
from parl_infra.link import Link
from parl_orchestrator.fleet.changelog import Claimed
from parl_orchestrator.fleet.checkpoints import Checkpoints
from parl_orchestrator.fleet.effects import Effects
from parl_orchestrator.fleet.reading import complete
from parl_orchestrator.machine import Machine
from parl_orchestrator.machine.commands import AskAdmission, Revoke, Wake
from parl_schemas.codec import Unreadable, read_run_record
from parl_schemas.records import RunRecord

# These die with the host that was given them, so a replay must give them again.
_OWN_WORK = (Wake, Revoke, AskAdmission)


class Partition:
    def __init__(self, link: Link, number: int, claimed: Claimed, effects: Effects) -> None:
        self.number = number
        self.machine = Machine(link.catalog.known)
        self.checkpoints = Checkpoints(link, number, self.machine, claimed)
        self.position = self.checkpoints.marker.offset  # The next offset to apply.
        self.unrecorded = set(self.machine.runs)  # Live runs whose summary is out of date.
        self._sent = self.checkpoints.marker.sent
        self._link = link
        self._effects = effects
        self._count = link.cluster.partitions(link.topics.runs)
        self._turn = asyncio.Lock()

    async def feed(self, batch: list[Fetched]) -> None:
        await self.catch_up(batch[0].offset)
        async with self._turn:
            await self._apply(batch)

    async def catch_up(self, end: int) -> None:
        """Faust skips records after a rebalance, so read any that it left out.

        Reading them directly, where a seek would do, also settles gaps that are real: those of
        retention, and of transactional producers.
        """
        if end <= self.position:
            return
        async with self._turn:
            topic = self._link.topics.runs
            async for batch in self._link.cluster.read(topic, self.number, self.position, end):
                await self._apply(batch)
            self.position = max(self.position, end)

    async def _apply(self, batch: list[Fetched]) -> None:
        effects, machine = self._effects, self.machine
        for fetched in batch:
            offset = fetched.offset
            if offset < self.position:
                continue
            record = await self._read(fetched)
            if record is not None:
                commands = effects.chores.apply(machine, record, offset, fetched.timestamp)
                for command in commands:
                    if offset >= self._sent or isinstance(command, _OWN_WORK):
                        effects.carry_out(command, self.number, machine)
                key = record.key
                self.checkpoints.note(key, offset)
                if key in machine.runs:
                    self.unrecorded.add(key)
                else:
                    effects.chores.clear_timer(key)
            self.position = offset + 1

    async def _read(self, fetched: Fetched) -> RunRecord | None:
        link, new = self._link, fetched.offset >= self._sent
        try:
            record = read_run_record(fetched.value)
            if record.key not in self.machine.runs:
                key = record.request_id.encode()
                if partition_of(key, self._count) != self.number:
                    if new:  # Its producer partitions in another way, as kcat does.
                        link.outbox.send(link.topics.runs, key, fetched.value)
                    return None
            return await complete(link, record)
        except Unreadable as error:
            if new:
                link.outbox.dead_letter(fetched, str(error))
            return None
