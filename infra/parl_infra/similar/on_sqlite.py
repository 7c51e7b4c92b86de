"""The `VectorSets` port on sqlite-vec."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from parl_infra.ports import Match, VectorEntry
from parl_infra.similar.embedders import open_embedder
from parl_infra.similar.file import Connection, IndexFile
from parl_infra.similar.index import Index, remove_run
from parl_infra.similar.vectors import DIMENSIONS, Vector, packed
from parl_infra.tasks import now_ms
from parl_schemas.outcomes import Outcome
from parl_schemas.settings import Settings

_SWEEP_ROWS = 500


class SqliteVectorSets:
    def __init__(self, file: IndexFile) -> None:
        self._file = file

    async def put(self, entries: list[VectorEntry]) -> None:
        upsert = """INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (shelf, name)
                    DO UPDATE SET rank = excluded.rank, expires_at = excluded.expires_at,
                    note = excluded.note WHERE excluded.rank >= rank RETURNING id"""
        insert = "INSERT INTO vectors (rowid, shelf, vector, expires_at) VALUES (?, ?, ?, ?)"

        def work(db: Connection) -> None:
            for set_name, name, vector, rank, expiry, note in entries:
                for (id,) in db.execute(upsert, (set_name, name, rank, expiry, note)).fetchall():
                    db.execute("DELETE FROM vectors WHERE rowid = ?", (id,))
                    db.execute(insert, (id, set_name, packed(vector), expiry))

        await self._file.run(work, write=True)

    async def nearest(self, set_name: str, vector: Vector, count: int) -> list[Match]:
        query = """WITH near AS MATERIALIZED (SELECT rowid AS id, distance FROM vectors
                   WHERE vector MATCH ? AND k = ? AND shelf = ? AND expires_at > ?)
                   SELECT name, 1 - distance, note FROM near JOIN entries USING (id)
                   ORDER BY distance, rank DESC"""
        values = (packed(vector), count, set_name, now_ms())
        rows = await self._file.run(lambda db: db.execute(query, values).fetchall())
        return list(map(Match._make, rows))

    async def remove(self, tenant: str, kind: str, name: str) -> None:
        def work(db: Connection) -> None:
            query = "SELECT id FROM entries WHERE name = ? AND shelf GLOB ?"
            ids = db.execute(query, (name, f"tenant:{tenant}:*:{kind}")).fetchall()
            # sqlite-vec may only mark a vector as deleted, so it is overwritten first.
            blanks = [(packed([1.0] * DIMENSIONS), id) for (id,) in ids]
            db.executemany("UPDATE vectors SET vector = ? WHERE rowid = ?", blanks)
            for table in ("vectors", "entries"):
                db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ids)

        await self._file.run(work, write=True)

    async def forget(self, erased: list[Outcome]) -> None:
        for bare in erased:
            await remove_run(self, bare)
        await self._file.wipe_deleted()

    async def sweep(self) -> None:
        def work(db: Connection) -> bool:
            query = "SELECT id FROM entries WHERE expires_at <= ? LIMIT ?"
            ids = db.execute(query, (now_ms(), _SWEEP_ROWS)).fetchall()
            for table in ("vectors", "entries"):
                db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ids)
            return len(ids) == _SWEEP_ROWS

        while await self._file.run(work, write=True):
            pass

    async def ranks(self, names: list[tuple[str, str]]) -> list[int]:
        """The stored rank of each (vector set, name), or 0 if it has no entry."""
        query = "SELECT coalesce(max(rank), 0) FROM entries WHERE shelf = ? AND name = ?"
        return await self._file.run(lambda db: [db.execute(query, name).get for name in names])

    async def progress(self, space: str, ended_at: int = 0) -> int:
        """Advances the time up to which ended runs are indexed to `ended_at`, and gives it."""
        query = """INSERT INTO progress VALUES (?, ?) ON CONFLICT (space)
                   DO UPDATE SET ended_at = max(ended_at, excluded.ended_at) RETURNING ended_at"""
        return await self._file.run(
            lambda db: int(db.execute(query, (space, ended_at)).get), write=True
        )


@asynccontextmanager
async def on_sqlite(settings: Settings, directory: Path | None) -> AsyncIterator[Index]:
    async with open_embedder(settings) as embedder, aclosing(IndexFile(directory)) as file:
        await file.run(lambda db: None)  # Opens the file, so that a fault shows at the start.
        yield Index(settings, embedder, SqliteVectorSets(file))
