"""Which of a partition's live runs need a new summary in Redis. Nothing waits for a summary, so
under load they are put off."""

import time
from collections.abc import Callable

from parl_core.machine import Run
from parl_infra.tasks import now_ms
from parl_orchestrator.host import Host
from parl_schemas.summaries import Summary, summarize

_AFTER_MS = 500  # A run that ends sooner gets only its final summary.
_MAX_READY = 1000  # They pile up while Redis is away.
_RENEWAL_SHARE = 3  # Times the budget for changed runs, since a dormant run is decoded first.


class LiveSummaries:
    def __init__(self, host: Host) -> None:
        self.stale: dict[str, None] = {}  # The oldest change first.
        self._host = host
        self._ready: list[Summary] = []
        self._to_renew: list[str] = []  # Dormant runs that have not changed.

    def on_dormant(self, run: Run) -> None:
        """Summarises a run that is going dormant, while it is still decoded."""
        if run.key in self.stale and len(self._ready) < _MAX_READY:
            del self.stale[run.key]
            self._ready.append(summarize(self._host.machine.view(run)))

    def renew_all(self) -> None:
        self.stale |= dict.fromkeys(self._host.machine.runs)
        self._to_renew = list(self._host.dormant.entries)

    def take(self, budget_s: float, lacks_snapshot: Callable[[str], bool]) -> list[Summary]:
        host, old, until = self._host, now_ms() - _AFTER_MS, time.monotonic() + budget_s
        summaries, self._ready, done = self._ready, [], []
        for key in self.stale:
            run = host.peek(key)
            assert run is not None
            # A large run is summarised as seldom as it is snapshotted, and for the same reason.
            is_due = run.graph.size <= 100 or not lacks_snapshot(key)
            is_long = run.is_waiting or run.created_at < old or key in host.dormant.entries
            if run.catalog and is_due and is_long:
                summaries.append(summarize(host.machine.view(run)))
                done.append(key)
                if time.monotonic() > until:
                    break
        for key in done:
            del self.stale[key]
        until = time.monotonic() + budget_s * _RENEWAL_SHARE
        while self._to_renew and time.monotonic() < until:
            if (run := host.peek(self._to_renew.pop())) is not None and run.catalog:
                summaries.append(summarize(host.machine.view(run)))
        return summaries
