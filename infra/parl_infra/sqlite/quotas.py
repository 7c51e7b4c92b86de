"""The `Quotas` port on SQLite, shared by the processes that use one data folder."""

import sqlite3
from collections.abc import Callable
from functools import partial

from parl_infra import quotas
from parl_infra.sqlite.database import Database, Mode
from parl_infra.tasks import Batcher, now_ms
from parl_schemas.base import run_key
from parl_schemas.errors import OverQuota
from parl_schemas.tenants import Policy

_FOREVER_MS = 1 << 45
# Each place is a row of the store, whose value is v1, a colon, and when it was taken.
_PLACES = "FROM store WHERE key > :places || ':' AND key < :places || ';'"
_FREE = f"""DELETE {_PLACES} AND coalesce(
    (SELECT ended_at NOTNULL FROM runs WHERE run = :tenant || substr(key, length(:places) + 2)),
    CAST(substr(value, 4) AS INTEGER) < :lapsed)"""

_Request = tuple[str, str, Policy]
_Refusal = Callable[[], OverQuota]  # A stored exception would form a cycle with its traceback.


class SqliteQuotas:
    def __init__(self, database: Database) -> None:
        # Counting a tenant's places is O(places), so a batch counts them once.
        self._requests: Batcher[_Request, _Refusal | None] = Batcher(
            lambda requests: database.run(partial(_admit_all, requests), Mode.WRITE)
        )

    async def admit(self, tenant: str, request_id: str, policy: Policy) -> None:
        if refusal := await self._requests((tenant, request_id, policy)):
            raise refusal()


def _admit_all(requests: list[_Request], db: sqlite3.Connection) -> list[_Refusal | None]:
    taken = {}
    for tenant in {tenant for tenant, _, policy in requests if policy.max_runs is not None}:
        names = {"places": quotas.places_key(tenant), "tenant": run_key(tenant, "")}
        db.execute(_FREE, names | {"lapsed": now_ms() - quotas.UNCLAIMED_MS})
        (taken[tenant],) = db.execute(f"SELECT count(*) {_PLACES}", names).fetchone()
    return [_admit(db, *request, taken) for request in requests]


def _admit(
    db: sqlite3.Connection, tenant: str, request_id: str, policy: Policy, taken: dict[str, int]
) -> _Refusal | None:
    place, rate = f"{quotas.places_key(tenant)}:{request_id}", quotas.rate_key(tenant)
    now, (gap, ahead) = now_ms(), quotas.gcra_ms(policy)
    known = "SELECT 1 FROM runs WHERE run = ? UNION ALL SELECT 1 FROM store WHERE key = ?"
    if db.execute(known, (run_key(tenant, request_id), place)).fetchone():
        return None
    if policy.max_runs is not None and taken[tenant] >= policy.max_runs:
        return partial(quotas.max_runs_error, tenant, policy)
    keep = "REPLACE INTO store VALUES (?, ?, ?)"
    if gap:
        found = db.execute("SELECT value FROM store WHERE key = ?", (rate,)).fetchone()
        due = max(float(found[0][3:]) if found else 0, now)
        if due - now > ahead + 0.01:
            return partial(quotas.rate_error, tenant, policy, due - now - ahead)
        db.execute(keep, (rate, int(due + gap) + 1000, f"v1:{due + gap:.3f}"))
    if policy.max_runs is not None:
        taken[tenant] += 1
        db.execute(keep, (place, _FOREVER_MS, f"v1:{now}"))
    return None
