"""The embedded queue of each webhook.

A row stays once it is sent, with nothing `due`, as a run that is resumed gives its notices again.
"""

import asyncio
import sqlite3
from functools import partial
from typing import Any

from parl_infra.sqlite.database import Database, Mode, Unwritable, retry_forever
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.messages import Notice

_TABLES = (
    """CREATE TABLE IF NOT EXISTS deliveries (webhook TEXT, id TEXT, due INTEGER,
       expires_at INTEGER NOT NULL, notice BLOB NOT NULL, PRIMARY KEY (webhook, id))""",
    "CREATE INDEX IF NOT EXISTS deliveries_by_due ON deliveries (webhook, due)",
    "CREATE INDEX IF NOT EXISTS deliveries_by_expiry ON deliveries (expires_at)",
)


class Deliveries:
    def __init__(self, database: Database, retention_ms: int) -> None:
        self._database = database
        self._retention_ms = retention_ms
        self._unwritten: list[tuple[Any, ...]] = []

    async def open(self) -> None:
        await self._database.run(lambda db: [db.execute(s).rowcount for s in _TABLES], Mode.WRITE)

    def add(self, webhook: str, notice: Notice) -> None:
        now = now_ms()
        query = "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._write(query, webhook, notice.id, now, now + self._retention_ms, encode(notice))

    def settle(self, webhook: str, notice: Notice, wait_ms: int | None) -> None:
        """After an attempt. With no wait it was the last."""
        due = None if wait_ms is None else now_ms() + wait_ms
        query = "UPDATE deliveries SET due = ? WHERE webhook = ? AND id = ? AND due NOTNULL"
        self._write(query, due, webhook, notice.id)

    async def claim(
        self, webhook: str, count: int, lease_ms: int
    ) -> tuple[list[Notice], int | None]:
        """Some that are due, which no other process gets for a while; and when the next is."""

        def work(db: sqlite3.Connection) -> tuple[list[Any], int | None]:
            for query, *values in unwritten:
                db.execute(query, values)
            now = now_ms()
            db.execute("DELETE FROM deliveries WHERE expires_at <= ?", (now,))
            query = """SELECT rowid, notice FROM deliveries WHERE webhook = ? AND due <= ?
                       ORDER BY due LIMIT ?"""
            rows = db.execute(query, (webhook, now, count)).fetchall()
            leases = [(now + lease_ms, rowid) for rowid, _ in rows]
            db.executemany("UPDATE deliveries SET due = ? WHERE rowid = ?", leases)
            query = "SELECT min(due) FROM deliveries WHERE webhook = ? AND due NOTNULL"
            return rows, db.execute(query, (webhook,)).fetchone()[0]

        unwritten, self._unwritten = self._unwritten, []
        rows, due = await retry_forever(partial(self._database.run, work, Mode.WRITE))
        return [Notice.model_validate_json(data) for _, data in rows], due

    def _write(self, query: str, *values: Any) -> None:
        """Queued at once, so it keeps its order with the journal's writes. If the file can't be
        written, the next claim does it."""

        def keep(done: asyncio.Future[int]) -> None:
            if isinstance(done.exception(), Unwritable):
                self._unwritten.append((query, *values))

        done = self._database.run(lambda db: db.execute(query, values).rowcount, Mode.WRITE)
        done.add_done_callback(keep)
