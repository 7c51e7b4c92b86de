"""Proving that nobody else has had a write, so that Redis's loss need not put it in doubt.

Every delivery of an attempt, and the withdrawal that goes before its revoke, is on one partition.
So nobody else has claimed or revoked it if this executor

- has owned that partition since before the attempt was dispatched,
- still owns it, and has read all of it, since the loss was noticed,
- and has seen neither an earlier delivery nor a withdrawal.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched
from parl_infra.ports import Swapped
from parl_infra.tasks import Tasks
from parl_schemas.messages import Call, Withdraw

_REMEMBERED = 20_000

_Name = tuple[str, str, str, int]
Taken = tuple[_Name, int, int]  # With the place of the record that dispatched it.


def _name(record: Call | Withdraw) -> _Name:
    return record.tenant, record.request_id, record.call, record.attempt


class SoleDelivery:
    def __init__(
        self,
        fleet: FleetConnection,
        has_read_all: Callable[[TopicPartition], Coroutine[Any, Any, bool]],
    ) -> None:
        self.tasks = Tasks(fleet.crash)
        self._fleet = fleet
        self._has_read_all = has_read_all
        self._floors: list[int] = []  # In the run log. What came from before may be another's.
        self._open: dict[
            _Name, TopicPartition
        ] = {}  # First deliveries that nothing speaks against.
        self._ended: OrderedDict[int, tuple[int, int]] = OrderedDict()  # By their names' hashes.
        self._reads: dict[tuple[TopicPartition, int], asyncio.Task[bool]] = {}

    def rebalanced(self) -> None:
        async def find_floors() -> None:
            floors[:] = await self._fleet.cluster.log_ends()

        floors = self._floors = list[int]()
        self._reads = {}
        self.tasks.spawn(find_floors())

    def delivered(self, call: Call, fetched: Fetched | None) -> Taken:
        """Without `fetched` it did not come as a record in its turn, and nothing can be proved."""
        name, is_moved = _name(call), call.tool in self._fleet.catalog.known.current.moved_from
        if fetched and not (call.misfits or is_moved or hash(name) in self._ended):
            self._open[name] = TopicPartition(fetched.topic, fetched.partition)
        return name, call.partition or 0, call.offset or 0

    def withdrawn(self, withdraw: Withdraw) -> None:
        if self._open.pop(name := _name(withdraw), None):
            self._ended[hash(name)] = (0, 0)  # `ended` gives its place.

    def ended(self, taken: Taken) -> None:
        name, partition, offset = taken
        self._open.pop(name, None)
        self._ended[hash(name)] = (partition, offset)
        while len(self._ended) > _REMEMBERED:
            partition, offset = self._ended.popitem(last=False)[1]
            if partition < len(self._floors):
                self._floors[partition] = max(self._floors[partition], offset + 1)

    async def proves(self, call: Call, found: Swapped) -> bool:
        floors, place = self._floors, self._open.get(_name(call))
        if place is None or call.partition is None or call.offset is None:
            return False
        if call.partition >= len(floors) or call.offset < floors[call.partition]:
            return False
        reads, key = self._reads, (place, found.generation_began_at)
        if key not in reads:
            reads[key] = self.tasks.spawn(self._has_read_all(place))
        if not await asyncio.shield(reads[key]):
            reads.pop(key, None)
            return False
        return floors is self._floors and _name(call) in self._open
