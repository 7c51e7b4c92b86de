"""Routes an engine's replies to the runs that a client holds handles to."""

import asyncio
from collections.abc import Callable
from typing import Literal
from weakref import WeakValueDictionary

from parl_schemas.base import run_key
from parl_schemas.errors import Conflict, ParlError, UnknownRun
from parl_schemas.messages import Events, Receipt, Reply, SendReceipt
from parl_schemas.outcomes import Event, Outcome
from parl_schemas.records import Watch


class RunReplies:
    """What is known of one run. Freed with the run's last handle, unless the router holds it."""

    def __init__(self, tenant: str, request_id: str, with_waiters: set["RunReplies"]) -> None:
        self.tenant = tenant
        self.request_id = request_id
        self.key = run_key(tenant, request_id)
        self.fingerprint: str | None = None  # Of the request that has this request_id.
        self.view: Outcome | None = None
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        self.events: list[Event] = []
        self.wants_events = False
        self.missed_events = False
        self.loss: str | None = None  # Describes lost records that may have included the submit.
        self.submits_in_flight = 0
        self.changes = 0  # On Kafka: the records that this client has logged since the submit.
        self.changes_outlasted = 0  # No status from before so many of them is still on its way.
        self.receipts: dict[str, SendReceipt | None] = {}  # By the id of each message on its way.
        self._waiters: list[asyncio.Future[None]] = []
        self._with_waiters = with_waiters

    @property
    def awaited(self) -> bool:
        return self.outcome is None and any(not waiter.done() for waiter in self._waiters)

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits until the condition holds or the run has ended."""
        while self.outcome is None and not condition():
            if self.error is not None:
                raise self.error
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            self._with_waiters.add(self)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
                if not self._waiters:
                    self._with_waiters.remove(self)

    def receive(self, reply: Reply) -> None:
        if isinstance(reply, Events):
            for event in reply.events:
                self.missed_events |= event.seq > len(self.events)
                if event.seq == len(self.events):
                    self.events.append(event)
        elif isinstance(reply, SendReceipt):
            if reply.message_id in self.receipts:
                self.receipts[reply.message_id] = reply
        elif reply.fingerprint is None:
            if not self.submits_in_flight:  # Otherwise the reply may predate the submit.
                self.error = self.unknown_error()
        else:
            self.fingerprint = reply.fingerprint
            if isinstance(reply, Receipt):
                pass
            elif reply.ended_at is None:
                self.view = reply
            elif self.outcome is None or reply.revision > self.outcome.revision:
                self.outcome = reply
        self._wake()

    def watch_request(self, reply_channel: str, want: Literal["status", "events"]) -> Watch:
        return Watch(
            request_id=self.request_id, tenant=self.tenant, reply_to=reply_channel, want=want
        )

    def unknown_error(self) -> UnknownRun:
        cause = f": {self.loss}" if self.loss else ", or it is past retention_ms"
        return UnknownRun(f"there is no run {self.request_id}{cause}")

    def conflict_error(self) -> Conflict:
        return Conflict(f"the request_id {self.request_id} is taken by a different request")

    def fail(self, error: BaseException) -> None:
        self.error = error
        self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)


class ReplyRouter:
    def __init__(self) -> None:
        self.runs: WeakValueDictionary[str, RunReplies] = WeakValueDictionary()
        # Submitted here, and not known to have ended.
        self._unfinished: dict[str, RunReplies | None] = {}
        # The event loop holds a task only weakly, so one that awaits a run could be collected.
        self._with_waiters: set[RunReplies] = set()
        self._error: BaseException | None = None

    def open(self, tenant: str, request_id: str) -> RunReplies:
        self.check()
        key = run_key(tenant, request_id)
        run = self.runs.get(key)
        # An ended run's state may be stale, as its request_id is free again after retention.
        if run is None or run.outcome is not None or run.error is not None:
            run = self.runs[key] = RunReplies(tenant, request_id, self._with_waiters)
        return run

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def deliver(self, reply: Reply) -> None:
        if (run := self.runs.get(reply.key)) is not None:
            run.receive(reply)
            if run.outcome is not None:
                self.release(run)
        elif isinstance(reply, Outcome) and reply.ended_at is not None:
            self._unfinished.pop(reply.key, None)

    def hold(self, run: RunReplies) -> None:
        self._unfinished[run.key] = run

    def hold_only_key(self, run: RunReplies) -> None:
        """For a run of this process's engine, whose outcome is sure to be delivered."""
        if run.key in self._unfinished:
            self._unfinished[run.key] = None

    def unfinished(self) -> list[RunReplies]:
        return [run or self.open(*key.split("/", 1)) for key, run in self._unfinished.items()]

    def release(self, run: RunReplies) -> None:
        self._unfinished.pop(run.key, None)

    def close(self, error: BaseException | None = None) -> None:
        """Fails every waiter, since no more replies will come."""
        self._error = self._error or error or ParlError("the client is closed")
        for run in list(self.runs.values()):
            run.fail(self._error)
