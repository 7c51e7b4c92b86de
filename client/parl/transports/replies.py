"""Routes an engine's replies to the runs that a client holds handles to."""

import asyncio
from collections.abc import Callable
from typing import Literal
from weakref import WeakValueDictionary

from parl_schemas.base import run_key
from parl_schemas.errors import Conflict, ParlError, UnknownRun
from parl_schemas.messages import Events, Receipt, Reply
from parl_schemas.outcomes import Event, Outcome
from parl_schemas.records import Watch


class RunReplies:
    """What is known of one run. Freed with the run's last handle, unless the router holds it."""

    def __init__(self, tenant: str, request_id: str) -> None:
        self.tenant = tenant
        self.request_id = request_id
        self.key = run_key(tenant, request_id)
        self.fingerprint: str | None = None  # Of the request that has this request_id.
        self.view: Outcome | None = None
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        self.events: list[Event] = []
        self.reading = False
        self.gap = False
        self.loss: str | None = None  # Describes lost records that may have included the submit.
        self.submits = 0
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def awaited(self) -> bool:
        return self.outcome is None and any(not waiter.done() for waiter in self._waiters)

    async def until(self, heard: Callable[[], object]) -> None:
        """Waits until the condition holds or the run has ended."""
        while self.outcome is None and not heard():
            if self.error is not None:
                raise self.error
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)

    def take(self, reply: Reply) -> None:
        if isinstance(reply, Events):
            for event in reply.events:
                self.gap |= event.seq > len(self.events)
                if event.seq == len(self.events):
                    self.events.append(event)
        elif reply.fingerprint is None:
            if not self.submits:  # Otherwise the reply may predate the submit.
                self.error = self.unknown()
        else:
            self.fingerprint = reply.fingerprint
            if isinstance(reply, Receipt):
                pass
            elif reply.ended_at is None:
                self.view = reply
            elif self.outcome is None or reply.revision > self.outcome.revision:
                self.outcome = reply
        self._wake()

    def watch(self, inbox: str, want: Literal["status", "events"]) -> Watch:
        return Watch(request_id=self.request_id, tenant=self.tenant, reply_to=inbox, want=want)

    def unknown(self) -> UnknownRun:
        cause = f": {self.loss}" if self.loss else ", or it is past retention_ms"
        return UnknownRun(f"there is no run {self.request_id}{cause}")

    def conflict(self) -> Conflict:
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
        self.slots: WeakValueDictionary[str, RunReplies] = WeakValueDictionary()
        self.held: dict[str, RunReplies] = {}  # Submitted here, and not known to have ended.
        self._error: BaseException | None = None

    def open(self, tenant: str, request_id: str) -> RunReplies:
        self.check()
        key = run_key(tenant, request_id)
        slot = self.slots.get(key)
        # An ended run's state may be stale, as its request_id is free again after retention.
        if slot is None or slot.outcome is not None or slot.error is not None:
            slot = self.slots[key] = RunReplies(tenant, request_id)
        return slot

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def deliver(self, reply: Reply) -> None:
        if (slot := self.slots.get(reply.key)) is not None:
            slot.take(reply)
            if slot.outcome is not None:
                self.release(slot)

    def hold(self, slot: RunReplies) -> None:
        self.held[slot.key] = slot

    def release(self, slot: RunReplies) -> None:
        self.held.pop(slot.key, None)

    def close(self, error: BaseException | None = None) -> None:
        """Fails every waiter, since no more replies will come."""
        self._error = self._error or error or ParlError("the client is closed")
        for slot in list(self.slots.values()):
            slot.fail(self._error)
