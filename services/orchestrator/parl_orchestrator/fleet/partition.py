"""One partition of the run log, while this process owns it: every record applied once, in order."""

from typing import cast

from parl_core.machine.deadlines import OUTAGE_MS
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
from parl_schemas.records import Outage, RunRecord, Timer


class Partition:
    def __init__(self, fleet: FleetConnection, number: int, claimed: Claimed, host: Host) -> None:
        self.number = number
        self.host, self.machine = host, host.machine
        self.checkpoints = Checkpoints(fleet, number, self.machine, claimed)
        self.position = self.checkpoints.marker.offset  # The next offset to apply.
        # Live runs whose summary in Redis is out of date, the oldest change first.
        self.stale_summaries = dict.fromkeys(self.machine.runs)
        self._sent = self.checkpoints.marker.sent
        self._overdue_before = now_ms() - OUTAGE_MS  # Earlier work had to wait for this owner.
        self._told_of_outage: set[str] = set()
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
        self._told_of_outage.clear()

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
            if at < self._overdue_before or type(record) is Timer:
                self._log_outage(record, key, at)
            self.host.apply(record, offset, at)
        else:
            self.host.replay(record, offset, at, OWN_WORK)
        self.checkpoints.record_applied(key, offset)
        if key in self.machine.runs:
            self.stale_summaries[key] = None
        else:
            self.stale_summaries.pop(key, None)

    def _log_outage(self, record: RunRecord, key: str, since: int) -> None:
        """Before the record's commands go out, so that the run can't end without knowing."""
        if type(record) is Timer:
            run = self.machine.runs.get(key)
            if run is not None and run.deadlines.host_timer_at == record.at:
                since = record.at
        is_new = type(record) is not Outage and key not in self._told_of_outage
        if since < self._overdue_before and is_new:
            self._told_of_outage.add(key)
            self._fleet.append(
                Outage(request_id=record.request_id, tenant=record.tenant, since=since)
            )
