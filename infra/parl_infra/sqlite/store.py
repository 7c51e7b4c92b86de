"""The `Store` port on SQLite."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from secrets import token_bytes

from parl_infra.ports import SwapResult
from parl_infra.sqlite.database import Database, Mode, Unwritable, retry_forever
from parl_infra.tasks import now_ms

_NOTIFICATION = "parl:nudge"
_MIN_POLL_S, _MAX_POLL_S = 0.01, 0.25


class SqliteStore:
    down = False

    def __init__(self, database: Database) -> None:
        self._database = database

    async def swap(
        self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int, *, sync: bool = True
    ) -> SwapResult:
        def work(db: sqlite3.Connection) -> bytes | None:
            value = _read(db, key)
            if value != old or old == new:
                return value
            _write(db, key, new, ttl_ms)
            return new

        mode = Mode.READ if old == new else Mode.SYNC if sync else Mode.WRITE
        # The ledger shares its file with the log, so it can't be lost while its runs go on.
        value = await retry_forever(partial(self._database.run, work, mode))
        return SwapResult(value, generation_began_at=0, now=now_ms())

    async def get(self, key: str) -> bytes | None:
        with suppress(Unwritable):
            return await self._database.run(lambda db: _read(db, key), Mode.READ)
        return None

    async def put(self, key: str, value: bytes, ttl_ms: int) -> None:
        with suppress(Unwritable):
            await self._database.run(lambda db: _write(db, key, value, ttl_ms), Mode.WRITE)

    async def notify(self, key: str) -> None:
        await self.put(_NOTIFICATION, token_bytes(8), 60_000)

    async def notifications(self) -> AsyncIterator[None]:
        """Processes that share a file can't signal each other, so each polls one key. Polling is
        fast just after the key changes, and then slows down."""
        seen, pause = None, _MAX_POLL_S
        while self._database.directory is not None:
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _MAX_POLL_S)
            if seen != (seen := await self.get(_NOTIFICATION)):
                pause = _MIN_POLL_S
                yield None


def _read(db: sqlite3.Connection, key: str) -> bytes | None:
    query = "SELECT value FROM store WHERE key = ? AND expires_at > ?"
    row = db.execute(query, (key, now_ms())).fetchone()
    return None if row is None else bytes(row[0])


def _write(db: sqlite3.Connection, key: str, value: bytes | None, ttl_ms: int) -> None:
    if value is None:
        db.execute("DELETE FROM store WHERE key = ?", (key,))
    else:
        db.execute("REPLACE INTO store VALUES (?, ?, ?)", (key, now_ms() + ttl_ms, value))
