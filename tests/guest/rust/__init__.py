"""The Rust probe: an agent whose intent, `{"do": NAME, ...}`, picks a behaviour.

    NAME     fields (? is optional)             output
    echo     any                                the whole intent
    call     tool, args?                        the tool's output
    try      tool, args?                        the tool's output, or its error as text
    chain    tool, n                            n outputs; one call at a time, args {"n": 0..n-1}
    fan      tool, n                            the same, with all the calls at once
    script   steps                              the steps' outputs; each is an intent, run in turn
    all      steps                              the same, with all the steps at once
    race     steps                              the first to end; the others are cancelled
    ask      question, instructions?, schema?   the answer
    plan     the same, and tools?               the answer
    agent    name, intent?                      that agent's output
    sleep    ms                                 the nanoseconds that passed on the host's clock
    clock                                       the turn's time, in nanoseconds
    random                                      an integer below 2**64
    log      text                               null; prints the text and a line end
    big      bytes                              a string of that many "x"
    hold     bytes                              null; writes to that much memory and keeps it
    fail     error                              fails with that error
    panic    text?                              traps, cause `panic`; "the probe panicked"
    bomb                                        traps, cause `memory`
    recurse                                     traps, cause `stack`
    loop                                        never ends

Except in `try`, the first error fails the run. probe/src/sdk.rs has more, for the SDK's own tests.
"""

import fcntl
import hashlib
import os
import shutil
from functools import cache
from pathlib import Path
from unittest import mock

from parl_executor_wasm.building import rust
from parl_infra.programs.cache import cache_dir
from parl_infra.programs.child import say

# Fixed on import, since tests point XDG_CACHE_HOME elsewhere.
_HOME = cache_dir() / "rust-tests"

TARGET_DIR = _HOME / "target"

BUILD_ENVIRONMENT = {"CARGO_TARGET_DIR": str(TARGET_DIR), "XDG_CACHE_HOME": str(_HOME.parents[1])}
"""A test that builds Rust sets these, so that Rust is fetched once and serde compiled once."""


@cache
def rust_probe() -> Path:
    """The probe's module. It is built only when its source, the SDK or the builder changes."""
    return built(Path(__file__).parent / "probe")


@cache
def rust_tool() -> Path:
    """A plain tool's module: {"text": "a b"} gives {"words": 2}, and a blank text fails."""
    return built(Path(__file__).parent / "word_count")


def built(crate: Path) -> Path:
    """The module of a crate in this folder, from the cache if it is there."""
    sources = [*crate.glob("Cargo.toml"), *sorted(crate.glob("src/*.rs"))]
    sdk = sorted([*rust.SDK.glob("*/Cargo.toml"), *rust.SDK.glob("*/src/**/*.rs")])
    inputs = b"\0".join(path.read_bytes() for path in [*sources, *sdk, Path(rust.__file__)])
    module = _HOME / f"{crate.name}-{hashlib.sha256(inputs).hexdigest()[:16]}.wasm"
    if module.exists():
        return module
    _HOME.mkdir(parents=True, exist_ok=True)
    with (_HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not module.exists():
            # A copy keeps Cargo.lock and the SDK out of the checkout. It must have new times:
            # cargo would take another checkout's older files for the ones that it last built.
            project = _HOME / crate.name
            shutil.copytree(crate, project, copy_function=shutil.copy, dirs_exist_ok=True)
            with mock.patch.dict(os.environ, BUILD_ENVIRONMENT):
                rust.build(project / "Cargo.toml", module, say)
    return module
