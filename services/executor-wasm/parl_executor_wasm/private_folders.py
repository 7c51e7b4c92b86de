"""Folders that no other user can write to, as their files become code or an agent's memory."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def make_private(folder: Path) -> None:
    """Creates the folder if need be. Raises `OSError` unless it is private and writable."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise PermissionError(f"{folder} is a link, or is another user's")
    if found.st_mode & 0o022:
        raise PermissionError(f"other users can write to {folder}")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} is read-only")


def files(folder: Path, *suffixes: str) -> Iterator[tuple[Path, os.stat_result]]:
    """Skips any file that another process removes meanwhile."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in suffixes:
                with suppress(OSError):
                    yield path, path.lstat()


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
