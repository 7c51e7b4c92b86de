"""The `Threads` port on SQLite. A turn's place is its row's id."""

import asyncio
import json
import sqlite3
from typing import Any

from parl_infra.ports import Place
from parl_infra.sqlite.database import JSON_LIST, Database, Mode
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.summaries import Position
from parl_schemas.threads import Turn

_PUT = """INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, thread, request_id)
          DO UPDATE SET (revision, expires_at, turn) =
          (excluded.revision, excluded.expires_at, excluded.turn)
          WHERE excluded.revision > revision"""
_EXPIRE = "DELETE FROM turns WHERE tenant = ? AND thread = ? AND request_id = ? AND expires_at <= ?"


class SqliteThreads:
    def __init__(self, database: Database, retention_ms: int) -> None:
        self._database = database
        self._retention_ms = retention_ms
        self._latest: asyncio.Future[None] | None = None

    def put(self, turn: Turn) -> None:
        """If the write fails, `watch_place` finds the turn missing and puts it again."""
        names, has_ended = (turn.tenant, turn.thread, turn.request_id), turn.revision >= 0
        expiry = (turn.ended_at or now_ms()) + self._retention_ms if has_ended else None
        row = (*names, turn.revision, expiry, encode(turn) if has_ended else None)

        def work(db: sqlite3.Connection) -> None:
            db.execute(_EXPIRE, (*names, now_ms()))
            db.execute(_PUT, row)

        self._latest = self._database.run(work, Mode.WRITE)
        self._latest.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def flush(self) -> None:
        if self._latest is not None:
            await asyncio.wait([self._latest])

    async def place(self, turn: Turn) -> Place | None:
        query = """SELECT own.revision, count(ahead.id), min(ahead.id), ahead.request_id
                   FROM turns own LEFT JOIN turns ahead ON ahead.revision < 0 AND ahead.id < own.id
                   AND (ahead.tenant, ahead.thread) = (own.tenant, own.thread)
                   WHERE (own.tenant, own.thread, own.request_id) = (?, ?, ?)
                   AND (own.expires_at ISNULL OR own.expires_at > ?)"""
        names = (turn.tenant, turn.thread, turn.request_id)
        [(revision, ahead, _, first)] = await self._database.select(query, *names, now_ms())
        if revision is None:
            return None
        return Place(0, has_ended=True) if revision >= 0 else Place(ahead, first)

    async def catch_up(self, tenant: str, thread: str) -> None:
        """Nothing to wait for: every read sees all that has been committed."""

    async def order(self, tenant: str, thread: str) -> list[Position]:
        query = """SELECT id, request_id FROM turns WHERE tenant = ? AND thread = ?
                   AND (expires_at ISNULL OR expires_at > ?) ORDER BY id"""
        return await self._database.select(query, tenant, thread, now_ms())

    async def ended_turns(self, tenant: str, thread: str, ids: list[str]) -> list[Turn | None]:
        query = f"""SELECT request_id, turn FROM turns WHERE tenant = ? AND thread = ?
                    AND expires_at > ? AND request_id IN {JSON_LIST}"""
        rows = await self._database.select(query, tenant, thread, now_ms(), json.dumps(ids))
        found: dict[str, Any] = dict(rows)
        return [Turn.model_validate_json(found[id]) if id in found else None for id in ids]
