"""Creates data files that only their owner can read, as they hold runs' `context` and results."""

import stat
from contextlib import suppress
from pathlib import Path

DATA_ROOT = Path(".parl")

_FILES = [
    f"{name}.sqlite{part}" for name in ("journal", "similar") for part in ("", "-wal", "-shm")
]
_OWN = {*_FILES, "owners", ".stack"}


def make_data_folder(folder: Path) -> None:
    """A folder that also holds the user's files, as with `data_dir="."`, keeps its mode."""
    if folder.parent.name == DATA_ROOT.name:
        make_folder(folder.parent)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()}
    for name in names & _OWN:
        _restrict(folder / name)
    if folder.name == DATA_ROOT.name or names <= _OWN:
        _restrict(folder)


def make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _restrict(folder)


def make_file(path: Path) -> None:
    """Creates a database file. SQLite gives its `-wal` and `-shm` files the same mode."""
    # An existing file is not opened, because closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


def _restrict(path: Path) -> None:
    # The path may be another user's, or a file that another process has just removed.
    with suppress(PermissionError, FileNotFoundError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)
