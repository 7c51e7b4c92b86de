"""The snapshots of dormant runs, whose owner keeps only their headers in memory.

A snapshot covers its run's whole log. So it is deleted in the transaction that logs the run's next
record, or that gives the run to an owner which will replay it.
"""

import json
import sqlite3
from collections.abc import Sequence

from parl_infra.sqlite.database import JSON_LIST, insert

_AT_ONCE = 5000


def store(db: sqlite3.Connection, snapshots: dict[str, bytes]) -> None:
    insert(db, "dormant (run, snapshot)", list(snapshots.items()))


def take(db: sqlite3.Connection, keys: Sequence[str]) -> dict[str, bytes]:
    """Deletes the snapshots of these runs, and gives them."""
    rows, values = f"FROM dormant WHERE run IN {JSON_LIST}", (json.dumps(keys),)
    found = dict(db.execute(f"SELECT run, snapshot {rows}", values))
    db.execute(f"DELETE {rows}", values)
    return found


def take_over(
    db: sqlite3.Connection, app: str, dead: list[str], owner: str, header_bytes: int, after: int
) -> list[tuple[int, str, bytes]]:
    """Gives `owner` a page of the dead owners' dormant runs: each one's row, key and header.

    A run with pending records is left to be replayed, which gives it those before any timer.
    """
    query = f"""SELECT dormant.id, run, substr(snapshot, 1, ?)
                FROM dormant CROSS JOIN runs USING (run)
                WHERE dormant.id > ? AND app = ? AND owner IN {JSON_LIST}
                    AND run NOT IN (SELECT run FROM mail)
                ORDER BY dormant.id LIMIT ?"""
    rows = db.execute(query, (header_bytes, after, app, json.dumps(dead), _AT_ONCE)).fetchall()
    keys = json.dumps([key for _, key, _ in rows])
    db.execute(f"UPDATE runs SET owner = ? WHERE run IN {JSON_LIST}", (owner, keys))
    return rows
