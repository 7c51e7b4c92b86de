"""Tenants' quotas of runs, across the processes that share a journal."""

import sqlite3
from collections.abc import Callable
from functools import partial

from parl_infra import quotas
from parl_infra.sqlite.database import Database, Mode
from parl_infra.tasks import now_ms
from parl_schemas.base import run_key
from parl_schemas.errors import OverQuota
from parl_schemas.tenants import Policy

_FOREVER_MS = 1 << 45
# Each place is a row of the store, whose value is v1, a colon, and when it was taken.
_PLACES = "FROM store WHERE key > :places || ':' AND key < :places || ';'"
_FREE = f"""DELETE {_PLACES} AND coalesce(
    (SELECT ended_at NOTNULL FROM runs WHERE run = :tenant || substr(key, length(:places) + 2)),
    CAST(substr(value, 4) AS INTEGER) < :lapsed)"""


async def admit(database: Database, tenant: str, request_id: str, policy: Policy) -> None:
    """Raises `OverQuota`."""
    places, rate = quotas.places_key(tenant), quotas.rate_key(tenant)
    place, (gap, ahead) = f"{places}:{request_id}", quotas.pace(policy)

    def work(db: sqlite3.Connection) -> Callable[[], OverQuota] | None:
        now = now_ms()
        known = "SELECT 1 FROM runs WHERE run = ? UNION ALL SELECT 1 FROM store WHERE key = ?"
        if db.execute(known, (run_key(tenant, request_id), place)).fetchone():
            return None
        rows = []
        if policy.max_runs is not None:
            lapsed = now - quotas.UNCLAIMED_MS
            names = {"places": places, "tenant": run_key(tenant, ""), "lapsed": lapsed}
            db.execute(_FREE, names)
            if db.execute(f"SELECT count(*) {_PLACES}", names).fetchone()[0] >= policy.max_runs:
                return partial(quotas.too_many, tenant, policy)
            rows.append((place, _FOREVER_MS, f"v1:{now}"))
        if gap:
            found = db.execute("SELECT value FROM store WHERE key = ?", (rate,)).fetchone()
            due = max(float(found[0][3:]) if found else 0, now)
            if due - now > ahead + 0.01:
                return partial(quotas.too_fast, tenant, policy, due - now - ahead)
            rows.append((rate, int(due + gap) + 1000, f"v1:{due + gap:.3f}"))
        db.executemany("REPLACE INTO store VALUES (?, ?, ?)", rows)
        return None

    if refusal := await database.run(work, Mode.WRITE):
        raise refusal()  # Made here, since one that a variable holds is a cycle with its traceback.
