"""Partitions that somebody added to the run log, and that the fleet does not route by. A producer
that goes by the topic's own count writes there, so their records are forwarded."""

import asyncio

from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_schemas.codec import Unreadable, read_run_record


async def forward_records(fleet: FleetConnection, numbers: list[int], done: dict[int, int]) -> None:
    """`done` gets each partition's next offset, for the group to commit."""
    topic = fleet.topics.runs
    commits = await fleet.cluster.committed_offsets(fleet.topics.orchestrators)
    async with fleet.cluster.fetcher([topic]) as fetcher:
        fetcher.on_loss = fleet.report_loss
        for tp in (TopicPartition(topic, number) for number in numbers):
            committed = commits.get(tp, (0, None))[0]
            fetcher.read(tp, max(committed, done.get(tp.partition, 0)))
        while True:
            for tp, batch in (await fetcher.take(1000)).items():
                for fetched in batch:
                    try:
                        key = read_run_record(fetched.value).request_id.encode()
                        fleet.outbox.send(topic, key, fetched.value)
                    except Unreadable as error:
                        fleet.outbox.dead_letter(fetched, str(error))
                await fleet.outbox.flush()
                done[tp.partition] = batch[-1].offset + 1
            await asyncio.sleep(0)
