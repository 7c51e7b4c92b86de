"""The per-user cache of downloads. Each is installed whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from parl_schemas.errors import ParlError

_COMPLETE = ".complete"


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "parl"


def cached(name: str) -> Path | None:
    """The folder of a finished install, if there is one."""
    folder = cache_dir() / name
    return folder if (folder / _COMPLETE).exists() else None


def install(name: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder `name`, which `build` creates the first time.

    A marker commits the install, rather than a rename, because conda and Python environments
    hold their own path. The remains of an interrupted install are discarded.
    """
    if done := cached(name):
        return done
    folder = cache_dir() / name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not cached(name):
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                (folder / _COMPLETE).touch()
    except OSError as error:
        raise ParlError(
            f"cannot install {name}: {error}; set XDG_CACHE_HOME to a folder that you can write to"
        ) from error
    return folder
