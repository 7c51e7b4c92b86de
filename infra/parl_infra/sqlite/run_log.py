"""The embedded run log: each run's records, owner and outcome.

A *pending* record is one that another process has left for a run's owner, in the table `mail`.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from parl_infra.latency import LONG_MS, SHORT_MS, Count, rounded
from parl_infra.sqlite import deliveries, dormant_runs
from parl_infra.sqlite.database import JSON_LIST, Database, Mode, insert, retry_forever
from parl_infra.sqlite.owners import Owners
from parl_infra.tasks import now_ms
from parl_schemas.catalog import AppEntry, CatalogEntry, Catalogs
from parl_schemas.codec import encode, read_catalog_entry, read_logged, read_whole_outcome
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Logged, Resume, RunRecord, Submit, catalog_named_by
from parl_schemas.summaries import Position, Selection, has_doubt

_RUN_COLUMNS = "runs (run, tenant, app, fingerprint, created_at, owner, ended_at, outcome)"
_ADD_RUNS = "ON CONFLICT (width, at, tenant, depth, took) DO UPDATE SET runs = runs + excluded.runs"
_MAY_WAIT = """AND rowid IN (SELECT rowid FROM runs WHERE ended_at ISNULL
               UNION ALL SELECT runs.rowid FROM doubts CROSS JOIN runs USING (run))"""
_SWEEP_ROWS = 500
_MAX_INT = 1 << 62


class EncodedOutcome(NamedTuple):
    """An outcome, encoded early because the user may change the object before the commit."""

    key: str
    ended_at: int | None
    outcome: bytes
    tenant: str
    created_at: int
    depth: int
    has_doubt: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "EncodedOutcome":
        data, dimensions = encode(outcome), (outcome.tenant, outcome.created_at, outcome.depth)
        return cls(outcome.key, outcome.ended_at, data, *dimensions, has_doubt(outcome, data))


class Dormancy(NamedTuple):
    """What one commit changes about dormant runs."""

    snapshots: dict[str, bytes]  # Of the runs that have gone dormant, by key.
    woken: Sequence[str]  # The dormant runs that the commit has a record for.
    resumes: list[tuple[Resume, int]]  # To log first, each with its time.


class StoredRun(NamedTuple):
    fingerprint: str
    outcome: Outcome | None
    has_live_owner: bool
    adopted: bool  # This lookup made this process the owner.


class RunLog:
    def __init__(self, database: Database, app: str, retention_ms: int) -> None:
        self._database = database
        self._select = database.select
        self._app = app
        self._retention_ms = retention_ms
        self._owners = Owners(database.directory)
        self._seen_version = -1
        self._seen_owners: set[str] = set()
        self._read_to = 0  # The last row of the catalog that `deployments` has read.

    async def open(self, entries: list[CatalogEntry]) -> None:
        rows = [(entry.name, encode(entry)) for entry in entries]

        def work(db: sqlite3.Connection) -> None:
            self._owners.register()
            insert(db, "catalog", rows, "ON CONFLICT DO NOTHING")
            last = "UPDATE catalog SET rowid = (SELECT max(rowid) + 1 FROM catalog) WHERE name = ?"
            db.executemany(last, [(e.name,) for e in entries if isinstance(e, AppEntry)])

        await self._database.run(work, Mode.WRITE)

    def close(self) -> None:
        self._owners.unregister()

    async def publish(self, entry: CatalogEntry) -> None:
        rows = [(entry.name, encode(entry))]
        await self._database.run(
            lambda db: insert(db, "catalog", rows, "ON CONFLICT DO NOTHING"), Mode.SYNC
        )

    async def deployments(self) -> list[tuple[str, CatalogEntry]]:
        """The agents' catalog entries that are new since the last call, oldest first."""
        query = """SELECT rowid, name, CASE json_extract(CAST(entry AS TEXT), '$.type')
                   WHEN 'agent' THEN entry END FROM catalog WHERE rowid > ? ORDER BY rowid"""
        rows = [row for row in await self._select(query, self._read_to) if row[0] > self._read_to]
        self._read_to = rows[-1][0] if rows else self._read_to
        return [(name, read_catalog_entry(entry)) for _, name, entry in rows if entry]

    async def app_entry(self) -> AppEntry | None:
        """The version of an app that opened this file last."""
        query = """SELECT entry FROM catalog WHERE json_extract(CAST(entry AS TEXT), '$.app') != ''
                   ORDER BY rowid DESC LIMIT 1"""
        rows = await self._select(query)
        return AppEntry.model_validate_json(rows[0][0]) if rows else None

    async def load_catalogs(self, catalogs: Catalogs, log: list[Logged]) -> None:
        """Adds to `catalogs` the versions that these records name."""
        versions = filter(None, (catalog_named_by(logged.record) for logged in log))
        await self.load_versions(catalogs, versions)

    async def load_versions(self, catalogs: Catalogs, versions: Iterable[str]) -> None:
        for name in (name for version in versions for name in version.split("+")):
            if name not in catalogs:
                query = "SELECT entry FROM catalog WHERE name = ?"
                for (entry,) in await self._select(query, name):
                    catalogs.add(name, read_catalog_entry(entry))

    async def append(
        self,
        records: list[RunRecord],
        outcomes: list[EncodedOutcome],
        at: int,
        pending: Iterable[RunRecord] = (),
        dormancy: Dormancy | None = None,
    ) -> dict[str, bytes]:
        """Commits everything in one transaction, and gives the snapshots of the runs that it wakes.
        Any submit must have an unused request_id."""
        pending_rows = [(record.key, encode(record)) for record in pending]
        log = [(record.key, at, encode(record)) for record in records]
        runs = [self._new_row(record, at) for record in records if type(record) is Submit]
        # An upsert is the one way to update many rows with one statement.
        runs += [(key, "", "", "", 0, None, ended_at, data) for key, ended_at, data, *_ in outcomes]
        doubts, latencies = [(one.key,) for one in outcomes if one.has_doubt], _latencies(outcomes)
        ending = "(owner, ended_at, outcome) = (NULL, excluded.ended_at, excluded.outcome)"
        if dormancy is not None:
            log[:0] = [(resume.key, time, encode(resume)) for resume, time in dormancy.resumes]

        def work(db: sqlite3.Connection) -> dict[str, bytes]:
            insert(db, "log (run, at, record)", log)
            insert(db, _RUN_COLUMNS, runs, f"ON CONFLICT (run) DO UPDATE SET {ending}")
            insert(db, "mail (run, record)", pending_rows)
            insert(db, "doubts", doubts, "ON CONFLICT DO NOTHING")
            insert(db, "latency", latencies, _ADD_RUNS)
            if dormancy is None:
                return {}
            dormant_runs.store(db, dormancy.snapshots)
            return dormant_runs.take(db, dormancy.woken)

        return await self._database.run(work, Mode.WRITE)

    def _new_row(self, submit: Submit, at: int) -> tuple[Any, ...]:
        owner = self._owners.own_id
        return submit.key, submit.tenant, self._app, submit.fingerprint, at, owner, None, None

    async def begin(self, submit: Submit, at: int) -> bool:
        """Logs the submit and gives True, unless its request_id is taken."""
        row, record = self._new_row(submit, at), encode(submit)

        def work(db: sqlite3.Connection) -> bool:
            query = "SELECT ended_at FROM runs WHERE run = ?"
            if found := db.execute(query, (submit.key,)).fetchone():
                if found[0] is None or found[0] > at - self._retention_ms:
                    return False
                _delete(db, [submit.key])
            insert(db, _RUN_COLUMNS, [row])
            insert(db, "log (run, at, record)", [(submit.key, at, record)])
            return True

        return await self._database.run(work, Mode.WRITE)

    async def find(self, key: str, *, adopt: bool) -> StoredRun | None:
        """Looks a run up. With `adopt`, takes over an unfinished, orphaned run of this app."""

        def work(db: sqlite3.Connection) -> tuple[str, bytes | None, bool, bool] | None:
            query = """SELECT fingerprint, outcome, owner, app FROM runs
                       WHERE run = ? AND (ended_at ISNULL OR ended_at > ?)"""
            row = db.execute(query, (key, now_ms() - self._retention_ms)).fetchone()
            if row is None:
                return None
            fingerprint, outcome, owner, app = row
            has_live_owner = self._owners.is_alive(owner)
            adopted = adopt and outcome is None and not has_live_owner and app == self._app
            if adopted:
                db.execute("UPDATE runs SET owner = ? WHERE run = ?", (self._owners.own_id, key))
                dormant_runs.take(db, [key])
            return fingerprint, outcome, has_live_owner or adopted, adopted

        found = await self._database.run(work, Mode.WRITE)
        if found is None:
            return None
        fingerprint, data, has_live_owner, adopted = found
        return StoredRun(
            fingerprint, read_whole_outcome(data) if data else None, has_live_owner, adopted
        )

    async def read(self, key: str, after: int = 0) -> list[Logged]:
        query = "SELECT id, at, record FROM log WHERE run = ? AND id > ? ORDER BY id"
        return [
            Logged(id, at, read_logged(data))
            for id, at, data in await self._select(query, key, after)
        ]

    async def amend(self, outcome: Outcome) -> None:
        """Stores an outcome's next revision, unless another process stored one first."""
        query = """UPDATE runs SET outcome = ? WHERE run = ?
                   AND json_extract(CAST(outcome AS TEXT), '$.revision') = ?"""
        values = (encode(outcome), outcome.key, outcome.revision - 1)
        await self._database.run(lambda db: db.execute(query, values).rowcount, Mode.SYNC)

    async def outcome(self, key: str) -> Outcome | None:
        """The run's outcome, even if the run is past retention and has yet to be swept."""
        rows = await self._select("SELECT outcome FROM runs WHERE run = ? AND outcome NOTNULL", key)
        return read_whole_outcome(rows[0][0]) if rows else None

    async def erase(self, bare: Outcome) -> None:
        """Leaves only this outcome of the run. The bytes go with `Database.wipe_deleted`."""

        def work(db: sqlite3.Connection) -> None:
            db.execute("UPDATE runs SET outcome = ? WHERE run = ?", (encode(bare), bare.key))
            for table in ("log", "mail", "dormant"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", (bare.key,))
            _delete_expired(db, -1)  # Expired rows may hold the run's cached results.
            deliveries.forget_errors(db, bare)

        await self._database.run(work, Mode.SYNC)

    async def recent(self, runs: Selection, after: Position | None, count: int) -> list[Position]:
        """A page of the runs, the latest first."""
        query = f"""SELECT rowid, run FROM runs WHERE rowid < ? AND tenant = ? AND created_at < ?
                    AND (ended_at ISNULL OR ended_at > ?) {_MAY_WAIT if runs.may_wait else ""}
                    ORDER BY rowid DESC LIMIT ?"""
        below, expired = after[0] if after else _MAX_INT, now_ms() - self._retention_ms
        until = _MAX_INT if runs.until is None else min(max(runs.until, 0), _MAX_INT)
        rows = await self._select(query, below, runs.tenant, until, expired, count)
        return [(row, key.partition("/")[2]) for row, key in rows]

    async def latencies(self, tenant: str, width_ms: int, since: int, until: int) -> list[Count]:
        query = """SELECT at, depth, took, runs FROM latency
                   WHERE width = ? AND at >= ? AND at < ? AND tenant = ?"""
        return [Count(*row) for row in await self._select(query, width_ms, since, until, tenant)]

    async def revisions(self, keys: list[str]) -> dict[str, tuple[int, int]]:
        """The end time and the outcome's revision of each of these runs that has ended."""
        query = f"""SELECT run, ended_at, json_extract(CAST(outcome AS TEXT), '$.revision')
                    FROM runs WHERE ended_at > ? AND run IN {JSON_LIST}"""
        rows = await self._select(query, now_ms() - self._retention_ms, json.dumps(keys))
        return {key: (ended_at, revision) for key, ended_at, revision in rows}

    async def ended(self, after: tuple[int, str], until: int, count: int) -> list[tuple[int, str]]:
        """A page of all tenants' finished runs, as (ended_at, key), the earliest first."""
        query = """SELECT ended_at, run FROM runs WHERE (ended_at, run) > (?, ?) AND ended_at <= ?
                   ORDER BY ended_at, run LIMIT ?"""
        return await self._select(query, *after, until, count)

    async def dead_owners(self) -> list[str]:
        """The dead owners of this app's unfinished runs.

        This is polled, so it reads the table only if another process has written or died.
        """

        def work(db: sqlite3.Connection) -> list[str]:
            (version,) = db.execute("PRAGMA data_version").fetchone()
            if version == self._seen_version and all(map(self._owners.is_alive, self._seen_owners)):
                return []
            query = """SELECT DISTINCT owner FROM runs
                       WHERE ended_at ISNULL AND app = ? AND owner != ?"""
            rows = db.execute(query, (self._app, self._owners.own_id)).fetchall()
            self._seen_version, self._seen_owners = version, {owner for (owner,) in rows}
            return [owner for owner in self._seen_owners if not self._owners.is_alive(owner)]

        return await self._database.run(work, Mode.WRITE)

    async def runs_of(self, owners: list[str]) -> list[str]:
        """The keys of their unfinished runs of this app."""
        query = f"SELECT run FROM runs WHERE ended_at ISNULL AND app = ? AND owner IN {JSON_LIST}"
        return [key for (key,) in await self._select(query, self._app, json.dumps(owners))]

    async def adopt_dormant(
        self, dead: list[str], header_bytes: int
    ) -> AsyncIterator[list[tuple[str, bytes]]]:
        """Takes over the dormant runs of these owners, and gives pages of keys and headers."""

        def work(db: sqlite3.Connection) -> list[tuple[int, str, bytes]]:
            owner = self._owners.own_id
            return dormant_runs.take_over(db, self._app, dead, owner, header_bytes, after)

        after = 0
        while rows := await self._database.run(work, Mode.WRITE):
            after = rows[-1][0]
            yield [(key, header) for _, key, header in rows]

    async def snapshot(self, key: str) -> bytes | None:
        rows = await self._select("SELECT snapshot FROM dormant WHERE run = ?", key)
        return rows[0][0] if rows else None

    async def add_pending(self, record: RunRecord) -> None:
        """Leave a record for whichever process owns its run, now or later."""
        rows = [(record.key, encode(record))]
        await self._write(lambda db: insert(db, "mail (run, record)", rows))

    async def has_pending(self, key: str) -> bool:
        return bool(await self._select("SELECT 1 FROM mail WHERE run = ? LIMIT 1", key))

    async def pending_records(self) -> list[tuple[int, RunRecord]]:
        query = """SELECT id, record FROM mail CROSS JOIN runs USING (run)
                   WHERE owner = ? ORDER BY id"""
        rows = await self._select(query, self._owners.own_id)
        return [(id, read_logged(data)) for id, data in rows]

    async def delete_pending(self, ids: list[int]) -> None:
        query, rows = "DELETE FROM mail WHERE id = ?", [(id,) for id in ids]
        await self._write(lambda db: db.executemany(query, rows).rowcount)

    async def sweep(self) -> None:
        """Delete what is past retention, a little at a time. SQLite uses the pages again."""

        def work(db: sqlite3.Connection) -> bool:
            now = now_ms()
            query = "SELECT run FROM runs WHERE ended_at <= ? LIMIT ?"
            rows = db.execute(query, (now - self._retention_ms, _SWEEP_ROWS)).fetchall()
            _delete(db, [key for (key,) in rows])
            for width in (SHORT_MS, LONG_MS):
                oldest = now - self._retention_ms - width
                db.execute("DELETE FROM latency WHERE width = ? AND at <= ?", (width, oldest))
            return _SWEEP_ROWS in (len(rows), *_delete_expired(db, _SWEEP_ROWS))

        while await self._write(work):
            pass

    async def _write(self, work: Callable[[sqlite3.Connection], object]) -> object:
        return await retry_forever(partial(self._database.run, work, Mode.WRITE))


def _latencies(outcomes: list[EncodedOutcome]) -> list[tuple[Any, ...]]:
    counts = Counter[tuple[int, int, str, int, int]]()
    for _, ended_at, _, tenant, created_at, depth, _ in outcomes:
        took_ms = rounded((ended_at or 0) - created_at)
        for width in (SHORT_MS, LONG_MS):
            counts[width, created_at - created_at % width, tenant, depth, took_ms] += 1
    return [(*cell, runs) for cell, runs in counts.items()]


def _delete_expired(db: sqlite3.Connection, most: int) -> list[int]:
    """Gives how many rows went from each table."""
    query = "DELETE FROM {0} WHERE rowid IN (SELECT rowid FROM {0} WHERE expires_at <= ? LIMIT ?)"
    return [db.execute(query.format(t), (now_ms(), most)).rowcount for t in ("store", "turns")]


def _delete(db: sqlite3.Connection, keys: list[str]) -> None:
    for table in ("log", "mail", "dormant", "doubts", "runs"):
        db.execute(f"DELETE FROM {table} WHERE run IN {JSON_LIST}", (json.dumps(keys),))
