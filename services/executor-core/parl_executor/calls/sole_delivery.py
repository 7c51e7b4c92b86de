"""Proves that no other executor received a write, so a loss of Redis need not put it in doubt.

Every delivery of an attempt, and the withdrawal before its revoke, is on one partition. So no
other executor has claimed or revoked the attempt if this executor:

- has owned that partition since before the attempt was dispatched,
- still owns the partition, and has read to its end since the loss was noticed,
- and has seen neither an earlier delivery nor a withdrawal.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from aiokafka.structs import TopicPartition

from parl_executor.limits.queues import AttemptId, attempt_id
from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched
from parl_infra.ports import SwapResult
from parl_infra.tasks import Tasks
from parl_schemas.messages import Call, Withdraw

_MAX_ENDED = 20_000

# An attempt, with its run's partition and offset in the run log.
Delivery = tuple[AttemptId, int, int]


class SoleDelivery:
    def __init__(
        self,
        fleet: FleetConnection,
        has_read_all: Callable[[TopicPartition], Coroutine[Any, Any, bool]],
    ) -> None:
        self.tasks = Tasks(fleet.crash)
        self._fleet = fleet
        self._has_read_all = has_read_all
        # By partition of the run log. Earlier dispatches prove nothing.
        self._min_offsets: list[int] = []
        self._open: dict[AttemptId, TopicPartition] = {}  # First deliveries, not withdrawn.
        self._ended: OrderedDict[int, tuple[int, int]] = OrderedDict()  # By hash of the attempt.
        self._reads: dict[tuple[TopicPartition, int], asyncio.Task[bool]] = {}

    def rebalanced(self) -> None:
        async def read_offsets() -> None:
            min_offsets[:] = await self._fleet.cluster.log_ends()

        min_offsets = self._min_offsets = list[int]()
        self._reads = {}
        self.tasks.spawn(read_offsets())

    def delivered(self, call: Call, fetched: Fetched | None) -> Delivery:
        """`fetched` is None for a call that was not handled in its partition's order."""
        name, is_moved = attempt_id(call), call.tool in self._fleet.catalog.known.current.moved_from
        if fetched and not (call.misfits or is_moved or hash(name) in self._ended):
            self._open[name] = TopicPartition(fetched.topic, fetched.partition)
        return name, call.partition or 0, call.offset or 0

    def withdrawn(self, withdraw: Withdraw) -> None:
        if self._open.pop(name := attempt_id(withdraw), None):
            self._ended[hash(name)] = (0, 0)  # `ended` fills in the real position.

    def ended(self, delivery: Delivery) -> None:
        name, partition, offset = delivery
        self._open.pop(name, None)
        self._ended[hash(name)] = (partition, offset)
        while len(self._ended) > _MAX_ENDED:
            partition, offset = self._ended.popitem(last=False)[1]
            if partition < len(self._min_offsets):
                self._min_offsets[partition] = max(self._min_offsets[partition], offset + 1)

    async def proves(self, call: Call, found: SwapResult) -> bool:
        min_offsets, source = self._min_offsets, self._open.get(attempt_id(call))
        if source is None or call.partition is None or call.offset is None:
            return False
        if call.partition >= len(min_offsets) or call.offset < min_offsets[call.partition]:
            return False
        reads, key = self._reads, (source, found.generation_began_at)
        if key not in reads:
            reads[key] = self.tasks.spawn(self._has_read_all(source))
        if not await asyncio.shield(reads[key]):
            reads.pop(key, None)
            return False
        return min_offsets is self._min_offsets and attempt_id(call) in self._open
