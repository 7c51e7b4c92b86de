"""The embedded index's SQLite file. It has a thread of its own, so no run waits for it.

It uses apsw, since in many builds of Python (pyenv's, macOS's) `sqlite3` can't load extensions.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from parl_infra import permissions
from parl_infra.extras import needs_extra
from parl_infra.similar import FILE
from parl_infra.similar.vectors import DIMENSIONS
from parl_infra.sqlite.database import rewrite
from parl_schemas.errors import ParlError

with needs_extra("an embedded index of runs", "similar"):
    import apsw
    import sqlite_vec

T = TypeVar("T")
Connection = apsw.Connection

VERSION = 1
_BUSY_S = 30

# `shelf` names a vector set. Each set takes at least one chunk, by default half a megabyte.
_TABLES = f"""
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, shelf TEXT NOT NULL, name TEXT NOT NULL, rank INTEGER NOT NULL,
    expires_at INTEGER NOT NULL, note TEXT NOT NULL, UNIQUE (shelf, name));
CREATE INDEX entries_by_expiry ON entries (expires_at);
CREATE VIRTUAL TABLE vectors USING vec0(
    shelf TEXT PARTITION KEY, vector FLOAT[{DIMENSIONS}] distance_metric=cosine,
    expires_at INTEGER, chunk_size=128);
CREATE TABLE progress (space TEXT PRIMARY KEY, ended_at INTEGER NOT NULL);
PRAGMA user_version = {VERSION};
"""


class IndexFile:
    def __init__(self, directory: Path | None) -> None:
        """With no directory, the index is in memory."""
        self._directory = directory
        self._path = str(directory / FILE) if directory else ":memory:"
        self._thread = ThreadPoolExecutor(1, "parl-index")
        self._db: Connection | None = None

    async def run(self, work: Callable[[Connection], T], *, write: bool = False) -> T:
        """Runs the work in one transaction."""

        def transact() -> T:
            db = self._db = self._db or self._open()
            db.transaction_mode = "IMMEDIATE" if write else "DEFERRED"
            with db:
                result = work(db)
            return result  # noqa: RET504 (mypy takes it that `with` may swallow an error)

        return await self._in_thread(transact)

    async def wipe_deleted(self) -> None:
        """Rewrites the file, so that no byte of a deleted row is left."""
        if self._db is not None:
            await self._in_thread(partial(rewrite, self._db.execute))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (apsw.Error, OSError) as error:
            raise ParlError(f"can't use the index {self._path}: {error}") from error

    async def aclose(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)
        if self._db is not None:
            self._db.close()

    def _open(self) -> Connection:
        if self._directory is not None:
            permissions.make_data_folder(self._directory)
            permissions.make_file(Path(self._path))
        db = Connection(self._path)
        db.set_busy_timeout(_BUSY_S * 1000)
        db.enable_load_extension(True)
        db.load_extension(sqlite_vec.loadable_path())
        db.enable_load_extension(False)
        _use_wal(db)
        db.pragma("synchronous", "NORMAL")
        db.transaction_mode = "IMMEDIATE"
        with db:
            if (version := db.pragma("user_version")) > VERSION:
                raise ParlError(f"{self._path} was written by a newer PARL; upgrade this one")
            if version == 0:
                db.execute(_TABLES).fetchall()
        return db


def _use_wal(db: Connection) -> None:
    for _ in range(_BUSY_S * 100):
        try:
            db.pragma("journal_mode", "WAL")
            return
        except apsw.BusyError:  # This pragma ignores the busy time-out.
            time.sleep(0.01)
