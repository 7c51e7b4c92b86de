"""The embedded queue of webhook deliveries.

A sent row is kept, with `due` null, to deduplicate the notices that a resumed run emits again.
"""

import sqlite3
from functools import partial
from typing import Any

from parl_infra.sqlite.database import Database, Mode, retry_forever
from parl_infra.tasks import now_ms
from parl_schemas.base import Record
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

    async def open(self) -> None:
        await self._database.run(lambda db: [db.execute(s).rowcount for s in _TABLES], Mode.WRITE)

    def add(self, webhook: str, notice: Notice) -> None:
        now = now_ms()
        query = "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._write(query, webhook, notice.id, now, now + self._retention_ms, encode(notice))

    def settle(self, webhook: str, notice: Notice, wait_ms: int | None) -> None:
        """Schedules the next attempt, or with no `wait_ms` marks the delivery as finished."""
        due = None if wait_ms is None else now_ms() + wait_ms
        query = "UPDATE deliveries SET due = ? WHERE webhook = ? AND id = ? AND due NOTNULL"
        self._write(query, due, webhook, notice.id)

    async def claim(
        self, webhook: str, count: int, lease_ms: int
    ) -> tuple[list[Notice], int | None]:
        """Leases notices that are due to this process. Also gives when the next one is due."""

        def work(db: sqlite3.Connection) -> tuple[list[Any], int | None]:
            now = now_ms()
            db.execute("DELETE FROM deliveries WHERE expires_at <= ?", (now,))
            query = """SELECT rowid, notice FROM deliveries WHERE webhook = ? AND due <= ?
                       ORDER BY due LIMIT ?"""
            rows = db.execute(query, (webhook, now, count)).fetchall()
            leases = [(now + lease_ms, rowid) for rowid, _ in rows]
            db.executemany("UPDATE deliveries SET due = ? WHERE rowid = ?", leases)
            query = "SELECT min(due) FROM deliveries WHERE webhook = ? AND due NOTNULL"
            return rows, db.execute(query, (webhook,)).fetchone()[0]

        rows, due = await retry_forever(partial(self._database.run, work, Mode.WRITE))
        return [Notice.model_validate_json(data) for _, data in rows], due

    def _write(self, query: str, *values: Any) -> None:
        """Once its run has ended or is dormant, no replay would give a notice again."""
        self._database.write_ahead(lambda db: db.execute(query, values))


def forget_errors(db: sqlite3.Connection, run: Record) -> None:
    """An error is the only text of a run that a notice holds."""
    if db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'deliveries'").fetchone():
        notice = "CAST(notice AS TEXT)"
        query = f"""UPDATE deliveries SET notice = CAST(json_remove({notice}, '$.error') AS BLOB)
                    WHERE json_extract({notice}, '$.tenant') = ?
                    AND json_extract({notice}, '$.request_id') = ?"""
        db.execute(query, (run.tenant, run.request_id))
