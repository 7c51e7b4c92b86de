"""What the ledger, the gates and the cache need from Redis or SQLite."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol


class Swapped(NamedTuple):
    value: bytes | None  # What the key holds now.
    generation_began_at: int  # When the store last showed that it may have lost entries.
    now: int = 0  # By the store's clock.
    fence: tuple[int, ...] | None = None  # That moment, as the end of each partition of the log.


class Store(Protocol):
    down: bool
    """It did not answer when it was last asked."""

    async def swap(
        self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int, *, sync: bool = True
    ) -> Swapped:
        """If the key holds `old`, put `new` there: on disk, with `sync`. None is no value.
        Only with `sync` does the reply say what the store may have lost.

        While the store is down this waits, and may try more than once. So a caller makes `new`
        unique, and knows that it won by finding `new` in the reply.
        """

    async def get(self, key: str) -> bytes | None:
        """Nothing, if the store is down."""

    async def put(self, key: str, value: bytes, ttl_ms: int) -> None:
        """Lost, if the store is down."""

    async def notify(self, key: str) -> None:
        """Ask other processes to look at this key. They may not hear."""

    def notifications(self) -> AsyncIterator[str | None]:
        """Keys to look at, or None for all of them."""
