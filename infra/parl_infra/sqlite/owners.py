"""Tells which processes are alive. Each process locks a file of its own, and the system frees the
lock however the process ends. The lock is SQLite's, so it works wherever the database does."""

import sqlite3
from pathlib import Path
from secrets import token_hex

from parl_infra import permissions


class Owners:
    """Call its methods inside a write transaction, so that two processes never race."""

    def __init__(self, directory: Path | None) -> None:
        self.own_id = token_hex(8)
        self._directory = directory and directory / "owners"
        self._own_lock: sqlite3.Connection | None = None

    def register(self) -> None:
        if self._directory is None:
            return
        permissions.make_folder(self._directory)
        for path in self._directory.iterdir():
            self.is_alive(path.name)
        permissions.make_file(self._directory / self.own_id)
        self._own_lock = _lock(self._directory / self.own_id)

    def unregister(self) -> None:
        if self._own_lock is not None and self._directory is not None:
            self._own_lock.close()
            (self._directory / self.own_id).unlink(missing_ok=True)

    def is_alive(self, owner: str | None) -> bool:
        """Whether the owner's process is alive. Deletes the lock file of a dead owner."""
        if owner == self.own_id:
            return True
        if owner is None or self._directory is None or not (self._directory / owner).exists():
            return False
        try:
            _lock(self._directory / owner).close()
        except sqlite3.OperationalError:
            return True
        (self._directory / owner).unlink(missing_ok=True)
        return False


def _lock(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        db.close()
        raise
    return db
