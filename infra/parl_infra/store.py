"""The one operation that the ledger and locks need from Redis or SQLite."""

from typing import NamedTuple, Protocol


class Swapped(NamedTuple):
    value: bytes | None  # What the key holds now.
    born: int  # When the store was last found empty. It knows nothing from before then.


class Store(Protocol):
    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int) -> Swapped:
        """If the key holds `old`, put `new` there, on disk. None is no value.

        While the store is down this waits, and may try more than once. So a caller makes `new`
        unique, and knows that it won by finding `new` in the reply.
        """
