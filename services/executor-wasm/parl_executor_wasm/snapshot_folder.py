"""The folder of snapshots, one file for each run, shared so that a machine's executors can take
over from each other. It is only a cache: any file may be missing, and no error here fails a run."""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

from parl_executor_wasm import private_folders, snapshot_format
from parl_executor_wasm.runner import Work
from parl_executor_wasm.snapshot_format import RunId, Snapshot
from parl_schemas.limits import MIB
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

_SHARED_MEMORY = Path("/dev/shm")
_SUFFIX, _PART = ".snapshot", ".snapshot-part"
_SHORTEST_KEEP_S = 600


class SnapshotFolder:
    def __init__(self, settings: Settings) -> None:
        self._folder = (settings.wasm_snapshot_dir or _default_folder()).absolute()
        self._budget = settings.wasm_snapshot_mb * MIB
        self._keep_s = max(settings.business_timeout_ms / 1000, _SHORTEST_KEEP_S)
        # One thread makes all changes, so a removal follows the writes requested before it.
        self._thread = ThreadPoolExecutor(1, "parl-snapshot")
        self._sizes: dict[Path, int] = {}  # Of the files that this process wrote, oldest first.
        self._total = 0
        self._writing: dict[RunId, asyncio.Future[None]] = {}
        self._warned = False
        if self._budget:
            try:
                private_folders.make_private(self._folder)
            except OSError as error:
                log.warning("agents have no snapshots, and will be replayed instead: %s", error)
                self._budget = 0

    @property
    def enabled(self) -> bool:
        return bool(self._budget)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)

    def has(self, run: RunId) -> bool:
        return self.enabled and (run in self._writing or os.access(self._path(run), os.F_OK))

    def read(self, run: RunId, module: str) -> Work[Snapshot | None]:
        pieces = []
        try:
            with self._path(run).open("rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_uid != os.geteuid():
                    return None  # The folder was removed, and another user has recreated it.
                while piece := file.read(MIB):
                    pieces.append(piece)
                    yield
            snapshot = snapshot_format.decode(b"".join(pieces))
        except (OSError, snapshot_format.BadSnapshot):
            return None
        header = snapshot.header
        fits = (header.key, header.created_at, header.module) == (*run, module)
        return snapshot if fits else None

    def write(self, run: RunId, snapshot: Snapshot) -> Awaitable[None]:
        def forget(done: asyncio.Future[None]) -> None:
            if self._writing.get(run) is done:
                del self._writing[run]

        writing = asyncio.wrap_future(self._thread.submit(self._write, self._path(run), snapshot))
        self._writing[run] = writing
        writing.add_done_callback(forget)
        return asyncio.shield(writing)

    async def written(self, run: RunId) -> None:
        if (writing := self._writing.get(run)) is not None:
            await asyncio.shield(writing)

    def remove(self, run: RunId) -> None:
        if self.has(run):
            self._thread.submit(self._remove, self._path(run))

    async def settled(self) -> None:
        """Waits for all writes and removals requested so far."""
        if self.enabled:
            await asyncio.wrap_future(self._thread.submit(lambda: None))

    async def sweep(self) -> None:
        """Removes the snapshots that are older than a run may last. Such a run has ended on another
        machine, or waits so long that a replay adds little."""
        if self.enabled:
            await asyncio.wrap_future(self._thread.submit(self._sweep))

    def _path(self, run: RunId) -> Path:
        name = sha256(f"{run.key}/{run.created_at}".encode()).hexdigest()[:32]
        return self._folder / (name + _SUFFIX)

    def _write(self, path: Path, snapshot: Snapshot) -> None:
        data = snapshot_format.encode(snapshot)
        if len(data) > self._budget:
            return  # An older snapshot still saves some of the replay.
        self._total -= self._sizes.pop(path, 0)
        while self._total + len(data) > self._budget:
            self._remove(next(iter(self._sizes)))
        part = path.with_name(f"{path.stem}.{os.getpid()}.{id(self)}{_PART}")
        try:
            private_folders.make_private(self._folder)
            with open(part, "xb", buffering=0, opener=_for_owner) as file:
                if file.write(data) != len(data):
                    raise OSError(f"there is no room in {self._folder}")
            part.replace(path)
        except OSError as error:
            private_folders.remove(part)
            private_folders.remove(path)
            if not self._warned:
                log.warning("can't write an agent's snapshot, so it may be replayed: %s", error)
            self._warned = True
        else:
            self._sizes[path] = len(data)
            self._total += len(data)

    def _remove(self, path: Path) -> None:
        self._total -= self._sizes.pop(path, 0)
        private_folders.remove(path)

    def _sweep(self) -> None:
        oldest = time.time() - self._keep_s
        found = dict(private_folders.files(self._folder, _SUFFIX, _PART))
        for path in self._sizes.keys() - found.keys():
            self._remove(path)
        for path, stat in found.items():
            if stat.st_mtime < oldest:
                self._remove(path)


def _default_folder() -> Path:
    shared = os.access(_SHARED_MEMORY, os.W_OK)
    return Path(_SHARED_MEMORY if shared else tempfile.gettempdir(), f"parl-{os.geteuid()}")


def _for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
