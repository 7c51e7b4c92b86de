"""Compare-and-swap on SQLite."""

import sqlite3

from parl_infra.sqlite.database import Database, Mode
from parl_infra.store import Swapped
from parl_infra.tasks import now_ms


class SqliteStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int) -> Swapped:
        def work(db: sqlite3.Connection) -> bytes | None:
            now = now_ms()
            query = "SELECT value FROM store WHERE key = ? AND expires_at > ?"
            (value,) = db.execute(query, (key, now)).fetchone() or (None,)
            if value != old or old == new:
                return None if value is None else bytes(value)
            if new is None:
                db.execute("DELETE FROM store WHERE key = ?", (key,))
            else:
                db.execute("REPLACE INTO store VALUES (?, ?, ?)", (key, now + ttl_ms, new))
            return new

        value = await self._database.run(work, Mode.READ if old == new else Mode.SYNC)
        # The ledger shares its file with the log, so it can't be lost while its runs go on.
        return Swapped(value, born=0)
