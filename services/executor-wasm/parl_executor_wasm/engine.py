"""wasmtime's settings, and compiling a module to a file. Run as a program, it compiles stdin."""

import fcntl
import os
import platform
import sys
import tempfile
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import wasmtime

from parl_executor_wasm import native, rewrite

_SETTINGS = {
    "epoch_interruption": True,
    "memory_init_cow": True,
    "memory_may_move": False,
    # With its guard, the stack is under 2 MiB, so the kernel never backs it with a huge page.
    "max_wasm_stack": 1536 << 10,
    # A replay must give the same bits, on any processor.
    "cranelift_nan_canonicalization": True,
    "wasm_relaxed_simd_deterministic": True,
    # Each of these keeps state where a snapshot can't see it, or memory that has no limit.
    "gc_support": False,
    "wasm_exceptions": False,
    "wasm_threads": False,
    "wasm_multi_memory": False,
    "wasm_memory64": False,
}
_FIBER_STACK_BYTES = 1920 << 10


class CompileError(Exception):
    pass


@cache
def engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    for key, value in _SETTINGS.items():
        setattr(config, key, value)
    native.set_fiber_stack(config, _FIBER_STACK_BYTES)
    return wasmtime.Engine(config)


@cache
def fingerprint() -> str:
    """A digest of everything besides the module that a compiled file depends on."""
    parts = (version("wasmtime"), platform.machine(), sys.platform, rewrite.VERSION, _SETTINGS)
    return sha256(repr(parts).encode()).hexdigest()[:16]


def compile_to(data: bytes, path: Path) -> None:
    """Writes the file atomically. Of two processes, one compiles and the other waits."""
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists():
            return
        try:
            with wasmtime.Module(engine(), rewrite.expose(data)) as module:
                compiled = module.serialize()
        except wasmtime.WasmtimeError as error:
            raise CompileError(" ".join(str(error).split())) from None
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".part", delete=False) as part:
            part.write(compiled)
            part.flush()
            os.fsync(part.fileno())  # After a power cut, half a file would be run as code.
        Path(part.name).replace(path)


if __name__ == "__main__":
    given, target = sys.stdin.buffer.read(), Path(sys.argv[1])
    if not target.name.startswith(sha256(given).hexdigest()):
        sys.exit("it got only a part of the module")  # The parent was killed meanwhile.
    try:
        compile_to(given, target)
    except (CompileError, OSError) as problem:
        sys.exit(str(problem))
