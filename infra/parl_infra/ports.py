"""The interfaces that Redis implements for a fleet, and SQLite for an embedded engine.

The run log has no interface here. Its readers need what only Kafka or only SQLite has, so they meet
in the orchestrator's host and in the client's `Transport`.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from parl_schemas.outcomes import Outcome
from parl_schemas.summaries import Position
from parl_schemas.tenants import Policy
from parl_schemas.threads import Turn


class SwapResult(NamedTuple):
    value: bytes | None  # What the key holds now.
    generation_began_at: int  # When the store last showed that it may have lost entries.
    now: int = 0  # By the store's clock.
    fence: tuple[int, ...] | None = None  # The run log's end offsets as the generation began.


class Store(Protocol):
    """Keys that expire, with compare-and-swap. The ledger, the gates and the cache use it."""

    down: bool
    """The store did not answer the last request."""

    async def swap(
        self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int, *, sync: bool = True
    ) -> SwapResult:
        """If the key holds `old`, puts `new` there. None stands for no value. With `sync`, the
        write is on disk, and the reply says what the store may have lost.

        While the store is down this waits, and may try more than once. So a caller makes `new`
        unique, and knows that it won by finding `new` in the reply.
        """

    async def get(self, key: str) -> bytes | None:
        """Gives None if the key is missing or the store is down."""

    async def put(self, key: str, value: bytes, ttl_ms: int) -> None:
        """The write is lost if the store is down."""

    async def notify(self, key: str) -> None:
        """Asks other processes to read this key again. The notification may be lost."""

    def notifications(self) -> AsyncIterator[str | None]:
        """Yields each key to read again, or None if any key may have changed."""


class Quotas(Protocol):
    async def admit(self, tenant: str, request_id: str, policy: Policy) -> None:
        """Counts a run against its tenant's quotas, once, or raises `OverQuota`."""


class Place(NamedTuple):
    """Where a turn stands in its thread."""

    ahead: int  # How many earlier turns have not ended.
    first: str | None = None  # The request_id of the earliest of those.
    has_ended: bool = False


class Threads(Protocol):
    """Each thread's turns, in the order in which they were first put there."""

    def put(self, turn: Turn) -> None:
        """Queues the write. A stored turn keeps its place, and the higher revision wins."""

    async def flush(self) -> None:
        """Waits until the turns that were put have their places."""

    async def place(self, turn: Turn) -> Place | None:
        """Gives None until the store shows the turn and all the turns before it."""

    async def catch_up(self, tenant: str, thread: str) -> None:
        """Waits until the store shows all that any process has put in the thread."""

    async def order(self, tenant: str, thread: str) -> list[Position]:
        """The thread's turns, the oldest first. Some may have expired, or been forgotten."""

    async def ended_turns(self, tenant: str, thread: str, ids: list[str]) -> list[Turn | None]:
        """Each turn, or None if it has not ended or has expired."""


class VectorEntry(NamedTuple):
    set_name: str
    name: str
    vector: list[float]
    rank: int  # Writes repeat and reorder, so only an equal or higher rank replaces an entry.
    expires_at: int
    note: str = ""


class Match(NamedTuple):
    name: str
    cosine: float
    note: str


class VectorSets(Protocol):
    async def put(self, entries: list[VectorEntry]) -> None: ...

    async def nearest(self, set_name: str, vector: list[float], count: int) -> list[Match]:
        """The unexpired entries nearest to the vector, the nearest first."""

    async def remove(self, tenant: str, kind: str, name: str) -> None:
        """Removes the entry from the tenant's sets of this kind, whichever embedder made them."""

    async def forget(self, erased: list[Outcome]) -> None:
        """Removes every entry of these runs, given what is left of each."""

    async def sweep(self) -> None:
        """Deletes the entries that have expired."""
