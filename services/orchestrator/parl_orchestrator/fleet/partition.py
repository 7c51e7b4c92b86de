"""One partition of the run log, while this process owns it: every record applied once, in order."""

from typing import cast

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_infra.kafka.fetcher import Fetched
from parl_infra.tasks import now_ms
from parl_orchestrator.fleet.changelog import Claimed
from parl_orchestrator.fleet.checkpoints import Checkpoints
from parl_orchestrator.fleet.reading import complete, lacks_catalog
from parl_orchestrator.host import OWN_WORK, Host
from parl_orchestrator.metrics import RUN_METRICS
from parl_schemas.base import Record
from parl_schemas.codec import Unreadable, read_run_record
from parl_schemas.messages import Blob
from parl_schemas.records import RunRecord


class Partition:
    def __init__(self, fleet: FleetConnection, number: int, claimed: Claimed, host: Host) -> None:
        self.number = number
        self.host, self.machine = host, host.machine
        self.checkpoints = Checkpoints(fleet, number, self.machine, claimed)
        self.position = self.checkpoints.marker.offset  # The next offset to apply.
        # Live runs whose summary in Redis is out of date, the oldest change first.
        self.stale_summaries = dict.fromkeys(self.machine.runs)
        self._sent = self.checkpoints.marker.sent
        self._fleet = fleet
        self._count = fleet.cluster.partitions(fleet.topics.runs)

    async def feed(self, batch: list[Fetched]) -> None:
        fleet = self._fleet
        if batch and batch[0].offset >= self._sent:
            RUN_METRICS.log_delays.add(max(now_ms() - batch[0].timestamp, 0))
        for fetched in batch:
            offset = fetched.offset
            if offset < self.position:
                continue
            try:
                record = read_run_record(fetched.value)
                key = record.key
                if key in self.machine.runs or self._belongs(record, fetched):
                    if type(record) is Blob or lacks_catalog(fleet, record):
                        record = await complete(fleet, record)
                    self._apply_one(cast(RunRecord, record), key, offset, fetched.timestamp)
            except Unreadable as error:
                if offset >= self._sent:
                    fleet.outbox.dead_letter(fetched, str(error))
            self.position = offset + 1

    def skip_to(self, offset: int) -> None:
        """Kafka has lost the records between here and there."""
        if offset < self.position:
            self.checkpoints.start_over(offset)
            self._sent = offset
        self.position = offset

    def _belongs(self, record: Record, fetched: Fetched) -> bool:
        """A record of another partition is forwarded. Some producers, like kcat, hash otherwise."""
        key = record.request_id.encode()
        if partition_of(key, self._count) == self.number:
            return True
        if fetched.offset >= self._sent:
            self._fleet.outbox.send(self._fleet.topics.runs, key, fetched.value)
        return False

    def _apply_one(self, record: RunRecord, key: str, offset: int, at: int) -> None:
        if offset >= self._sent:
            self.host.apply(record, offset, at)
        else:
            self.host.replay(record, offset, at, OWN_WORK)
        self.checkpoints.record_applied(key, offset)
        if key in self.machine.runs:
            self.stale_summaries[key] = None
        else:
            self.stale_summaries.pop(key, None)
