"""The generic runtime: CPython with no agent in it, built once and kept in the user's cache."""

import hashlib
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import wasmtime

import parl_agent
import parl_guest
from parl_executor_wasm.binary import Malformed
from parl_executor_wasm.building.python import component, instructions, linker
from parl_infra.programs import cache
from parl_infra.programs.child import Child
from parl_schemas.errors import ParlError

# The linker and system.wat depend on the shape of this exact version's output.
COMPONENTIZE_PY = "0.25.1"

SDK = Path(parl_agent.__file__).parent
BOOT = SDK / "boot.py"
_SYSTEM = Path(__file__).with_name("system.wat")
_MODULE = "runtime.wasm"
_RUN_COMPONENTIZE = "import componentize_py; componentize_py.script()"


def runtime(say: Callable[[str], None]) -> Path:
    """The path of the runtime's module, which the first call builds."""
    return cache.install(cache_name(), lambda folder: _build(folder, say)) / _MODULE


def cache_name() -> str:
    makers = [__file__, component.__file__, instructions.__file__, linker.__file__]
    inputs = b"\0".join(path.read_bytes() for path in [BOOT, _SYSTEM, *map(Path, makers)])
    return f"python-wasm-{hashlib.sha256(inputs).hexdigest()[:16]}"


def _build(folder: Path, say: Callable[[str], None]) -> None:
    tool = _componentize_py()
    say(f"Building the Python runtime into {folder}; this is done once")
    work = folder / "work"
    work.mkdir(parents=True)
    shutil.copy(BOOT, work / "parl_boot.py")
    # -S and a bare environment hide the user's packages, which the tool would search for WIT.
    command = [sys.executable, "-S", "-c", _RUN_COMPONENTIZE]
    command += ["--wit-path", str(parl_guest.ROOT / "wit"), "--world", "agent", "componentize"]
    command += ["--stub-wasi", "--python-path", str(work), "--output", "component", "parl_boot"]
    environment = {"PYTHONPATH": str(tool)}
    environment |= {k: os.environ[k] for k in ("TMPDIR", "LD_LIBRARY_PATH") if k in os.environ}
    log = folder / "build.log"
    Child("Building the Python runtime", command, env=environment, log=log, cwd=work).finish()
    try:
        module = _flatten((work / "component").read_bytes(), int((work / "registers").read_text()))
    except Malformed as error:
        raise ParlError(f"can't link what componentize-py made in {work}: {error}") from None
    (folder / _MODULE).write_bytes(module)
    shutil.rmtree(work)


def _flatten(made: bytes, registers: int) -> bytes:
    instances = component.read_instances(made)
    python = {name: found for each in instances for name, found in each.exports.items()}
    text = _SYSTEM.read_text(encoding="utf-8").replace("REGISTERS", str(registers))
    system = component.Instance.of(bytes(wasmtime.wat2wasm(text)), {"python": python})
    for instance in instances:
        instance.redirect(system.exports)
        instance.wrap("_Py_Dealloc", system.exports)
    bindings = next(each.exports for each in instances if "step" in each.exports)
    exports = {
        "memory": python["memory"],
        "cabi_realloc": bindings["cabi_realloc"],
        "step": system.exports["step"],
        "cabi_post_step": system.exports["cabi_post_step"],
    }
    return linker.link([*instances, system], exports)


def _componentize_py() -> Path:
    """The folder to import componentize-py from."""
    for found in importlib.metadata.distributions(name="componentize-py"):
        if found.version == COMPONENTIZE_PY:
            return Path(str(found.locate_file("")))
    raise ParlError(
        f"Python in WASM needs componentize-py=={COMPONENTIZE_PY}; install PARL's extra wasm again"
    )
