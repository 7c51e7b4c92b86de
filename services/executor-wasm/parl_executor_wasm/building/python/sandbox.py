"""An instance of the generic runtime, in which a build runs the agent's top-level code."""

import importlib.metadata
import json
import platform
import struct
import threading
from pathlib import Path
from typing import Any, Self

import wasmtime

from parl_executor_wasm import native
from parl_infra.programs import cache
from parl_schemas.errors import ConfigError

IMPORT_SECONDS = 30.0
_MEMORY_BYTES = 1 << 30
_NATIVE = "runtime.cwasm"


class Sandbox:
    def __init__(self, runtime: Path, title: str) -> None:
        self._title = title
        engine = quick_engine()
        module = _compiled(engine, runtime)
        self._store = wasmtime.Store(engine)
        self._store.set_limits(memory_size=_MEMORY_BYTES)
        self._store.set_epoch_deadline(1)
        self._exports = wasmtime.Instance(self._store, module, []).exports(self._store)
        memory = self._exports["memory"]
        assert isinstance(memory, wasmtime.Memory)
        self._memory = memory
        self._watchdog = threading.Timer(IMPORT_SECONDS, engine.increment_epoch)

    def __enter__(self) -> Self:
        self._watchdog.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._watchdog.cancel()
        self._store.close()

    def send(self, request: object) -> dict[str, Any]:
        data = json.dumps(request).encode()
        address = self._call("cabi_realloc", 0, 0, 1, len(data))
        self._memory.write(self._store, data, address)
        pair = self._call("step", address, len(data))
        start, length = struct.unpack("<II", self._memory.read(self._store, pair, pair + 8))
        reply: dict[str, Any] = json.loads(self._memory.read(self._store, start, start + length))
        self._call("cabi_post_step", pair)
        return reply

    def memory(self) -> bytes:
        return bytes(self._memory.read(self._store))

    def _call(self, name: str, *arguments: int) -> Any:
        function = self._exports[name]
        assert isinstance(function, wasmtime.Func)
        try:
            return function(self._store, *arguments)
        except wasmtime.Trap as trap:
            if trap.trap_code == wasmtime.TrapCode.INTERRUPT:
                what = f"ran for more than {IMPORT_SECONDS:g} s"
            else:
                what = f"crashed the interpreter ({trap.message.strip().splitlines()[-1].strip()})"
            raise ConfigError(f"can't build {self._title}: its top-level code {what}") from None


def quick_engine() -> wasmtime.Engine:
    """A build runs little code, so the compiler that starts soonest is the fastest."""
    config = wasmtime.Config()
    config.epoch_interruption = True
    if platform.machine() == "x86_64":
        native.use_winch(config)  # Winch takes a quarter of Cranelift's time.
    else:
        config.cranelift_opt_level = "none"
    return wasmtime.Engine(config)


def _compiled(engine: wasmtime.Engine, runtime: Path) -> wasmtime.Module:
    def save(folder: Path) -> None:
        folder.mkdir()
        (folder / _NATIVE).write_bytes(wasmtime.Module(engine, runtime.read_bytes()).serialize())

    name = f"{runtime.parent.name}-{platform.machine()}-{importlib.metadata.version('wasmtime')}"
    try:
        return wasmtime.Module.deserialize_file(engine, str(cache.install(name, save) / _NATIVE))
    except wasmtime.WasmtimeError:  # A machine with another processor shares the cache.
        return wasmtime.Module(engine, runtime.read_bytes())
