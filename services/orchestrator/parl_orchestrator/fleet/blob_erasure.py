"""Erasing the blobs of a run that has ended."""

import asyncio

from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_schemas.base import Record
from parl_schemas.errors import Unreachable

_TIMEOUT_S = 120  # A large live run of the same partition can hold its checkpoint back a minute.


async def erase_blobs(fleet: FleetConnection, run: Record) -> None:
    """Waits for a checkpoint that is past the run, and then erases. If it erased sooner, a new
    owner that replayed the run would miss a result, fail the run, and undo it."""
    if not await fleet.blobs.has_any(run):
        return
    cluster, topic = fleet.cluster, fleet.topics.runs
    tp = TopicPartition(topic, partition_of(run.request_id.encode(), cluster.partitions(topic)))
    end = (await cluster.end_offsets(topic, [tp.partition]))[tp.partition]
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            while True:
                committed = await cluster.committed_offsets(fleet.topics.orchestrators)
                if committed.get(tp, (0, None))[0] >= end:
                    break
                await asyncio.sleep(0.2)
    except TimeoutError:
        cause = "no orchestrator has written a checkpoint since it ended; try again"
        raise Unreachable(f"can't erase the large values of {run.request_id}: {cause}") from None
    await fleet.blobs.erase(run)
