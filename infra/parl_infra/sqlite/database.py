"""The SQLite file, behind one thread, with group commit: all the work that arrives while one
transaction commits shares the next."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, TypeVar

from parl_infra import permissions
from parl_infra.latency import LONG_MS, SHORT_MS, rounded
from parl_infra.sqlite.gil_sharing import GilSharing
from parl_infra.tasks import Batcher, Failed
from parl_schemas.errors import ParlError, Unreachable

log = logging.getLogger("parl")

T = TypeVar("T")

FILE = "journal.sqlite"
VERSION = 2  # It adds tables, and records that version 1's engine would misread.
# A list as one parameter, or each length would take an entry in SQLite's statement cache.
JSON_LIST = "(SELECT value FROM json_each(?))"
_BUSY_S = 30
RETRY_S = 0.25
_TRANSIENT = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)

_TABLES = (
    """CREATE TABLE runs (
        run TEXT PRIMARY KEY, tenant TEXT NOT NULL, app TEXT NOT NULL, fingerprint TEXT NOT NULL,
        created_at INTEGER NOT NULL, owner TEXT, ended_at INTEGER, outcome BLOB)""",
    "CREATE INDEX runs_by_end ON runs (ended_at)",
    "CREATE TABLE log (id INTEGER PRIMARY KEY, run TEXT NOT NULL, at INTEGER, record BLOB)",
    "CREATE INDEX log_by_run ON log (run)",
    "CREATE TABLE mail (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, record BLOB)",
    "CREATE TABLE catalog (name TEXT PRIMARY KEY, entry BLOB NOT NULL)",
    "CREATE TABLE store (key TEXT PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL)",
    "CREATE INDEX store_by_expiry ON store (expires_at)",
)
_TABLES_SINCE_1 = (
    """CREATE TABLE IF NOT EXISTS turns (
        id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, thread TEXT NOT NULL,
        request_id TEXT NOT NULL, revision INTEGER NOT NULL, expires_at INTEGER, turn BLOB,
        UNIQUE (tenant, thread, request_id))""",
    "CREATE INDEX IF NOT EXISTS open_turns ON turns (tenant, thread, id) WHERE revision < 0",
    "CREATE INDEX IF NOT EXISTS turns_by_expiry ON turns (expires_at)",
    """CREATE TABLE IF NOT EXISTS dormant (
        id INTEGER PRIMARY KEY, run TEXT NOT NULL UNIQUE, snapshot BLOB NOT NULL)""",
    "CREATE TABLE IF NOT EXISTS doubts (run TEXT PRIMARY KEY) WITHOUT ROWID",
    """CREATE TABLE IF NOT EXISTS latency (
        width INTEGER, at INTEGER, tenant TEXT, depth INTEGER, took INTEGER, runs INTEGER NOT NULL,
        PRIMARY KEY (width, at, tenant, depth, took)) WITHOUT ROWID""",
)
_FIND_DOUBTS = """INSERT INTO doubts SELECT run FROM runs
    WHERE instr(outcome, CAST('"UNKNOWN"' AS BLOB))"""
_COUNT_LATENCIES = f"""INSERT INTO latency
    SELECT width, created_at - created_at % width, tenant,
        coalesce(json_extract(CAST(outcome AS TEXT), '$.depth'), 0),
        rounded(ended_at - created_at), count(*)
    FROM runs, (SELECT {SHORT_MS} AS width UNION SELECT {LONG_MS})
    WHERE ended_at NOTNULL GROUP BY 1, 2, 3, 4, 5"""


class Mode(IntEnum):
    READ = 0
    WRITE = 1  # Survives the death of the process.
    SYNC = 2  # Survives a power cut, as does everything written before it.


_Work = tuple[Callable[[sqlite3.Connection], Any], Mode]


class Unwritable(Unreachable):
    """The file can't be used for now, as when its disk is full. The work was rolled back."""


async def retry_forever(work: Callable[[], Awaitable[T]]) -> T:
    """Retries while the file is unwritable. Not for a client's requests, which fail at once."""
    while True:
        try:
            return await work()
        except Unwritable:
            await asyncio.sleep(RETRY_S)


class Database:
    def __init__(self, directory: Path | None, synchronous: str) -> None:
        """With no directory, the database is in memory."""
        self.directory = directory
        self._path = directory / FILE if directory else ":memory:"
        self._configured_synchronous = self._synchronous = synchronous
        self._thread = ThreadPoolExecutor(1, "parl-sqlite")
        self._batches = Batcher(self._commit_in_thread)
        self._wipes = Batcher(self._wipe_in_thread)
        self._db: sqlite3.Connection | None = None
        self._warned_at = -inf
        self._gil = GilSharing()
        self._ahead: list[Callable[[sqlite3.Connection], object]] = []

    def run(self, work: Callable[[sqlite3.Connection], T], mode: Mode) -> asyncio.Future[T]:
        """The future is done once the work is committed."""
        return self._batches((work, mode))

    def write_ahead(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """No later write is committed without this work, even if the file refuses it at first."""
        self._ahead.append(work)
        self.run(lambda db: None, Mode.WRITE).add_done_callback(asyncio.Future.exception)

    async def select(self, query: str, *values: Any) -> list[Any]:
        def work(db: sqlite3.Connection) -> list[Any]:
            return db.execute(query, values).fetchall()

        return await retry_forever(partial(self.run, work, Mode.READ))

    def wipe_deleted(self) -> asyncio.Future[None]:
        """Rewrites the file, so that no byte of a deleted row is left in it or in its WAL.

        `secure_delete` would not do: it misses the copies that a page keeps of rows that moved.
        """
        return self._wipes(None)

    async def _wipe_in_thread(self, asked: list[None]) -> list[None]:
        def wipe() -> None:
            assert self._db is not None
            try:
                rewrite(self._db.execute)
            except sqlite3.Error as error:
                raise Unwritable(f"can't rewrite {self._path} ({error}); try again") from error

        await asyncio.get_running_loop().run_in_executor(self._thread, wipe)
        return asked

    async def close(self) -> None:
        await self._wipes.finish()
        await self._batches.finish()
        if self._db is not None:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    async def _commit_in_thread(self, batch: list[_Work]) -> list[Any]:
        loop = asyncio.get_running_loop()
        commit = loop.run_in_executor(self._thread, self._commit_or_fail, batch)
        self._gil.watch(commit)
        return await commit

    def _commit_or_fail(self, batch: list[_Work]) -> list[Any]:
        try:
            return self._commit(batch)
        except (sqlite3.Error, OSError) as error:
            code, text = getattr(error, "sqlite_errorcode", 0) & 0xFF, f"{self._path}: {error}"
            if code not in _TRANSIENT or self._db is None:
                raise ParlError(f"can't use the journal {text}") from error
            if len(batch) > 1 and code != sqlite3.SQLITE_BUSY:  # Reads may still succeed.
                return [reply for work in batch for reply in self._commit_or_fail([work])]
            if time.monotonic() > self._warned_at + 60:
                self._warned_at = time.monotonic()
                log.warning("can't write to the journal %s; its runs wait until that passes", text)
            return [Failed(Unwritable(f"can't use the journal {text}")) for _ in batch]

    def _commit(self, batch: list[_Work]) -> list[Any]:
        db = self._db = self._db or self._open()
        mode = max(mode for _, mode in batch)
        synchronous = "FULL" if mode is Mode.SYNC else self._configured_synchronous
        if synchronous != self._synchronous:
            db.execute(f"PRAGMA synchronous = {synchronous}")
            self._synchronous = synchronous
        db.execute("BEGIN" if mode is Mode.READ else "BEGIN IMMEDIATE")
        ahead = [] if mode is Mode.READ else self._ahead.copy()
        with db, self._gil.working:
            for first in ahead:
                first(db)
            replies = [work(db) for work, _ in batch]
        del self._ahead[: len(ahead)]  # The event loop only appends.
        return replies

    def _open(self) -> sqlite3.Connection:
        if self.directory is not None:
            permissions.make_data_folder(self.directory)
            permissions.make_file(self.directory / FILE)
        db = sqlite3.connect(self._path, timeout=_BUSY_S, isolation_level=None)
        try:
            _use_wal(db)
            db.execute(f"PRAGMA synchronous = {self._configured_synchronous}")
            db.execute("PRAGMA fullfsync = ON")  # On macOS, plain fsync stops at the drive's cache.
            db.execute("BEGIN IMMEDIATE")
            with db:
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise ParlError(f"{self._path} was written by a newer PARL; upgrade this one")
                for statement in (*(_TABLES if version == 0 else ()), *_TABLES_SINCE_1):
                    db.execute(statement)
                if version < VERSION:
                    db.execute(_FIND_DOUBTS)
                    db.create_function("rounded", 1, rounded)
                    db.execute(_COUNT_LATENCIES)
                    db.execute(f"PRAGMA user_version = {VERSION}")
        except BaseException:
            db.close()
            raise
        return db


def _use_wal(db: sqlite3.Connection) -> None:
    # When two processes open a new file together, this pragma ignores the busy time-out.
    give_up = time.monotonic() + _BUSY_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)


def rewrite(execute: Callable[[str], Any]) -> None:
    """VACUUM keeps the rowids of a table that has an index, as `runs` and `catalog` need."""
    execute("VACUUM")
    give_up = time.monotonic() + _BUSY_S
    while execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
        if time.monotonic() > give_up:
            raise Unwritable("another process keeps reading the file; try again when it has done")
        time.sleep(0.01)


def insert(db: sqlite3.Connection, into: str, rows: list[tuple[Any, ...]], tail: str = "") -> None:
    """Inserts many rows in few statements. `executemany` gives up the GIL for each row, and waits
    up to 5 ms to get it back from a busy event loop."""
    for start in range(0, len(rows), 256):
        part = rows[start : start + 256]
        marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
        db.execute(f"INSERT INTO {into} VALUES {marks} {tail}", [v for row in part for v in row])
