"""Gets a module's native code: from memory, from the cache on disk, or by compiling."""

import asyncio
import logging
import os
import sys
import tempfile
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import wasmtime

from parl_executor_wasm import binary, engine, modules, native, private_folders, rewrite
from parl_executor_wasm.modules import BadModule
from parl_infra.programs.cache import cache_dir
from parl_infra.tasks import cancel
from parl_schemas.errors import ParlError
from parl_schemas.limits import MIB
from parl_schemas.values import printable

log = logging.getLogger("parl")

T = TypeVar("T")

MAX_CACHE_BYTES = 2048 * MIB
MAX_LOADED = 64
# A larger module compiles in a child process, which can be killed, frees its memory when it ends,
# and leaves this process's compiler threads to the small modules.
IN_PROCESS_BYTES = MIB
_LONGEST_COMPILE_S = 600
_LEFTOVER_S = 3600


class CompiledModule:
    def __init__(self, name: str, module: wasmtime.Module) -> None:
        self.name = name
        self._module = module
        self.engine, self.module = native.address_of(engine.engine()), native.address_of(module)
        exports = {export.name: export for export in module.exports}
        self.has_start = rewrite.START in exports
        self.has_post_step = modules.POST_STEP in exports
        self.globals = [name.encode() for name in exports if name.startswith(rewrite.GLOBAL)]
        memory = exports[modules.MEMORY].type
        assert isinstance(memory, wasmtime.MemoryType)
        self.memory_bytes = memory.limits.min * binary.PAGE_BYTES
        self.initial_globals: list[bytes] | None = None  # Set by the first instance.
        self.initial_memory: bytes | None = None  # Likewise, unless `has_pagemap`.


class Compiler:
    def __init__(self) -> None:
        self._loaded: OrderedDict[str, CompiledModule] = OrderedDict()
        self._loading: dict[str, asyncio.Task[CompiledModule]] = {}
        self._threads = ThreadPoolExecutor(32, "parl-compile")
        self._cleanup = ExitStack()

    async def aclose(self) -> None:
        await cancel(*self._loading.values())
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        self._loaded.clear()
        self._cleanup.close()

    async def load(self, name: str, fetch: Callable[[str], Awaitable[bytes]]) -> CompiledModule:
        """Raises a `ParlError` on failure. Concurrent loads of one module share the work."""
        if (compiled := self._loaded.get(name)) is not None:
            self._loaded.move_to_end(name)
            return compiled
        if (task := self._loading.get(name)) is None:
            task = self._loading[name] = asyncio.create_task(self._load(name, fetch))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def _load(self, name: str, fetch: Callable[[str], Awaitable[bytes]]) -> CompiledModule:
        label = f"the module {name[:12]}"
        try:
            path = self._folder / f"{name}-{engine.fingerprint()}.cwasm"
            compiled = await self._in_thread(_open, name, path)
            if compiled is None:
                await self._compile(await fetch(name), path, label)
                compiled = await self._in_thread(_open, name, path)
                await self._in_thread(_prune, path)
        except engine.CompileError as error:
            raise BadModule(f"{label} does not compile: {printable(str(error), 500)}") from None
        except OSError as error:
            raise ParlError(f"can't compile {label}: {error}") from None
        finally:
            del self._loading[name]
        if compiled is None:
            raise ParlError(f"can't load {label} from {path}")
        self._loaded[name] = compiled
        if len(self._loaded) > MAX_LOADED:
            self._loaded.popitem(last=False)
        return compiled

    async def _compile(self, data: bytes, path: Path, label: str) -> None:
        await self._in_thread(modules.check, data, label)
        private_folders.make_private(path.parent)  # The user may have cleared the cache.
        if len(data) <= IN_PROCESS_BYTES:
            await self._in_thread(engine.compile_to, data, path)
        else:
            await _compile_in_child(data, path)

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    @cached_property
    def _folder(self) -> Path:
        try:
            folder = cache_dir() / "compiled"
            private_folders.make_private(folder)
        except (OSError, RuntimeError) as error:  # RuntimeError: this user has no home folder.
            log.warning("compiled WASM modules won't outlast this process: %s", error)
            return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="parl-")))
        return folder


async def _compile_in_child(data: bytes, path: Path) -> None:
    pipe = asyncio.subprocess.PIPE
    # -P keeps the working folder's files from being imported. A new session shields the child from
    # the terminal's Ctrl-C, which would fail the runs that wait for the module.
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", engine.__name__, str(path)),
        stdin=pipe,
        stderr=pipe,
        stdout=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(_LONGEST_COMPILE_S):
            _, stderr = await child.communicate(data)
    except TimeoutError:
        raise engine.CompileError(f"it took over {_LONGEST_COMPILE_S} s") from None
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        words = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise engine.CompileError(words or f"the compiler ended with status {child.returncode}")


def _open(name: str, path: Path) -> CompiledModule | None:
    """Returns None if the file is missing, or is unusable, in which case it is removed."""
    try:
        os.utime(path)
        try:
            module = wasmtime.Module.deserialize_file(engine.engine(), str(path))
        except wasmtime.WasmtimeError:  # The file system may forbid mapping code.
            module = wasmtime.Module.deserialize(engine.engine(), path.read_bytes())
    except FileNotFoundError:
        return None
    except wasmtime.WasmtimeError:
        private_folders.remove(path)
        return None
    return CompiledModule(name, module)


def _prune(newest: Path) -> None:
    """Removes the least recently loaded files. A process that has one loaded keeps its mapping."""
    found = list(private_folders.files(newest.parent, ".cwasm", ".lock", ".part"))
    total = 0
    for path, stat in sorted(found, key=lambda each: -each[1].st_mtime):
        if path.suffix != ".cwasm":
            if stat.st_mtime < time.time() - _LEFTOVER_S:
                private_folders.remove(path)
        elif (total := total + stat.st_size) > MAX_CACHE_BYTES and path != newest:
            private_folders.remove(path)
