"""Makes the runs that wait dormant, which leaves their snapshots only in SQLite, and wakes them.

A process that takes over a dormant run logs nothing then. It logs the run's `Resume` just before
the run's next record, with the time of the takeover, so the log is as if it had not been put off.
"""

from collections.abc import Callable

from parl_core import snapshots
from parl_core.snapshots.dormant import HEADER_BYTES
from parl_infra.sqlite.run_log import Dormancy
from parl_orchestrator.host import Host
from parl_schemas.catalog import RULES
from parl_schemas.records import Resume, RunRecord

# A run must go a scan without a record, and a large run longer, or each of its short waits would
# cost time in proportion to its size.
_BYTES_PER_SCAN = 10_000
_MAX_SCANS = 600


class IdleRuns:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._seen: dict[str, tuple[int, int]] = {}  # Each one's last offset, and scans since.
        self._due: list[str] = []
        self.unstored: dict[str, bytes] = {}  # Snapshots, until a commit succeeds.

    def scan(self) -> bool:
        """Call it at even intervals. True if the next commit has runs to make dormant."""
        host, before = self._host, self._seen
        self._seen, self._due = {}, []
        for key, run in host.machine.runs.items():
            if not run.calls.with_executors and host.may_go_dormant(key):
                offset, scans = before.get(key, (None, 0))
                scans = scans + 1 if offset == run.offset else 0
                self._seen[key] = (run.offset, scans)
                if scans >= min(1 + run.estimated_bytes // _BYTES_PER_SCAN, _MAX_SCANS):
                    self._due.append(key)
        return bool(self._due)

    def before_commit(self, records: list[RunRecord]) -> Dormancy | None:
        """Call it when every logged record has been applied, so that a snapshot covers its log."""
        host = self._host
        if not (self._due or host.dormant.entries):
            return None
        for key in self._due:
            run = host.machine.runs.get(key)
            if run is not None and run.offset == self._seen[key][0] and host.may_go_dormant(key):
                run.offset = -1  # Each process counts offsets afresh.
                snapshot = self.unstored[key] = snapshots.encode_dormant(run)
                host.make_dormant(key, snapshot[:HEADER_BYTES])
        self._due = []
        woken = {key: record for record in records if (key := record.key) in host.dormant.entries}
        resumes = [
            (Resume(request_id=record.request_id, tenant=record.tenant, rules=RULES), at)
            for key, record in woken.items()
            if (at := host.dormant.inherited_at(key)) is not None
        ]
        return Dormancy(self.unstored, list(woken), resumes) if self.unstored or woken else None

    def after_commit(
        self, dormancy: Dormancy, woken: dict[str, bytes], apply: Callable[[RunRecord, int], None]
    ) -> None:
        """Call it before the commit's records are applied."""
        host, self.unstored = self._host, {}
        for key, snapshot in woken.items():
            host.wake(key, snapshot)
        for resume, taken_over_at in dormancy.resumes:
            apply(resume, taken_over_at)
            if (run := host.machine.runs.get(resume.key)) is not None:
                host.restore(run)  # The `Resume` set a timer that counts from the takeover.
