"""One partition of the run log, while this process owns it: every record applied once, in order."""

from typing import cast

from parl_core.machine.deadlines import OUTAGE_MS
from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_infra.kafka.fetcher import Fetched
from parl_infra.tasks import now_ms
from parl_orchestrator.fleet.changelog import ChangelogState
from parl_orchestrator.fleet.checkpoints import Checkpoints
from parl_orchestrator.fleet.live_summaries import LiveSummaries
from parl_orchestrator.fleet.log_records import lacks_catalog, resolve
from parl_orchestrator.host import REPLAYED_ON_KAFKA, Host
from parl_orchestrator.metrics import RUN_METRICS
from parl_schemas.base import Record
from parl_schemas.codec import Unreadable, read_run_record
from parl_schemas.messages import Blob
from parl_schemas.records import Outage, RunRecord, Timer


class Partition:
    def __init__(
        self, fleet: FleetConnection, number: int, claimed: ChangelogState, host: Host
    ) -> None:
        self.number = number
        self.host, self.machine = host, host.machine
        self.summaries = LiveSummaries(host)
        self.checkpoints = Checkpoints(fleet, number, host, claimed, self.summaries.on_dormant)
        self.position = self.checkpoints.marker.offset  # The next offset to apply.
        self._acked_before = self.checkpoints.marker.sent
        self._overdue_before = now_ms() - OUTAGE_MS  # Earlier work had to wait for this owner.
        self._outage_logged: set[str] = set()
        self._fleet = fleet
        self._partition_count = fleet.cluster.partitions(fleet.topics.runs)

    async def feed(self, batch: list[Fetched]) -> None:
        fleet = self._fleet
        if batch and batch[0].offset >= self._acked_before:
            RUN_METRICS.log_delays.add(max(now_ms() - batch[0].timestamp, 0))
        unread = [fetched for fetched in batch if fetched.offset >= self.position]
        for fetched, record in zip(unread, list(map(_decode, unread)), strict=True):
            offset = fetched.offset
            try:
                if isinstance(record, Unreadable):
                    raise record
                key = record.key
                if key in self.machine.runs or self._belongs(record, fetched):
                    if type(record) is Blob or lacks_catalog(fleet, record):
                        self.host.end_batch()
                        record = await resolve(fleet, record)
                    self._apply_one(cast(RunRecord, record), key, offset, fetched.timestamp)
            except Unreadable as error:
                if offset >= self._acked_before:
                    fleet.outbox.dead_letter(fetched, str(error))
            self.position = offset + 1
        self.host.end_batch()
        self._outage_logged.clear()

    def skip_to(self, offset: int) -> None:
        """Moves on, or back, to this offset after Kafka has lost records."""
        if offset < self.position:
            self.checkpoints.start_over(offset)
            self._acked_before = offset
        self.position = offset

    def _belongs(self, record: Record, fetched: Fetched) -> bool:
        """If the record is another partition's, forwards it. Some producers, like kcat, hash keys
        differently."""
        key = record.request_id.encode()
        if partition_of(key, self._partition_count) == self.number:
            return True
        if fetched.offset >= self._acked_before:
            self._fleet.outbox.send(self._fleet.topics.runs, key, fetched.value)
        return False

    def _apply_one(self, record: RunRecord, key: str, offset: int, at: int) -> None:
        if key in self.host.dormant.entries:
            self.checkpoints.wake(key)
        if offset >= self._acked_before:
            if at < self._overdue_before or type(record) is Timer:
                self._log_outage(record, key, at)
            self.host.apply_in_batch(record, offset, at)
        else:
            self.host.replay(record, offset, at, REPLAYED_ON_KAFKA)
        self.checkpoints.record_applied(key, offset)
        if key in self.machine.runs:
            self.summaries.stale[key] = None
        else:
            self.summaries.stale.pop(key, None)

    def _log_outage(self, record: RunRecord, key: str, since: int) -> None:
        """Logs an `Outage` if the record is overdue. Call it before the record's commands go out,
        so that the run can't end first."""
        if type(record) is Timer:
            run = self.machine.runs.get(key)
            if run is not None and run.deadlines.host_timer_at == record.at:
                since = record.at
        is_new = type(record) is not Outage and key not in self._outage_logged
        if since < self._overdue_before and is_new:
            self._outage_logged.add(key)
            self._fleet.append(
                Outage(request_id=record.request_id, tenant=record.tenant, since=since)
            )


def _decode(fetched: Fetched) -> RunRecord | Blob | Unreadable:
    try:
        return read_run_record(fetched.value)
    except Unreadable as error:
        return error
