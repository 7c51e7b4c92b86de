"""Finding a Rust toolchain that targets WASM, or installing one from conda-forge."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from parl_infra.programs import cache
from parl_infra.programs.install import conda, conda_create, query
from parl_schemas.errors import ParlError

TARGET = "wasm32-unknown-unknown"
MINIMUM = (1, 85)  # The SDK's `rust-version`.

_WANTED = ".".join(map(str, MINIMUM))
_CACHED = "rust-wasm32"


@dataclass(frozen=True)
class Toolchain:
    """A cargo, and the environment variables that it needs beyond the user's own."""

    cargo: Path
    variables: dict[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}


def toolchain(say: Callable[[str], None], project: Path | None = None) -> Toolchain:
    """The user's toolchain if it is suitable, or else the cached one, installed on first use.

    rustup chooses a toolchain by folder, so the user's toolchain is examined from `project`.
    """
    cargo = shutil.which("cargo")
    if cargo is None:
        problem = f"cargo is not on PATH: install rustup, then run `rustup target add {TARGET}`"
    elif not (problem := _compiler_problem(project)):
        return Toolchain(Path(cargo).absolute())
    need = f"Rust {_WANTED} or newer with the {TARGET} target is needed, but {problem}"
    if not cache.cached(_CACHED) and not conda():
        raise ParlError(f"{need}, or put micromamba on PATH and PARL will install it")
    try:
        return _from_conda(cache.install(_CACHED, lambda folder: _install(folder, say)))
    except ParlError as error:
        raise ParlError(f"{need}. PARL could not install it for you: {error}") from error


def _compiler_problem(project: Path | None) -> str:
    """What is wrong with the user's compiler and how to fix it. Empty if nothing is."""
    version = re.match(r"rustc (\d+)\.(\d+)", _ask_rustc(project, "--version"))
    if version is None:
        return f"rustc does not run: run `rustup default stable && rustup target add {TARGET}`"
    if (int(version[1]), int(version[2])) < MINIMUM:
        return f"{version[0]} is too old: run `rustup update && rustup target add {TARGET}`"
    # rustc names this folder whether or not the target is installed.
    libraries = _ask_rustc(project, "--print", "target-libdir", "--target", TARGET)
    if not libraries or not any(Path(libraries).glob("libstd-*.rlib")):
        return f"{version[0]} lacks that target: run `rustup target add {TARGET}`"
    return ""


def _ask_rustc(project: Path | None, *arguments: str) -> str:
    result = query([os.environ.get("RUSTC") or "rustc", *arguments], project)
    return result.stdout.strip() if result and not result.returncode else ""


def _install(folder: Path, say: Callable[[str], None]) -> None:
    say(f"Installing Rust for {TARGET} from conda-forge into {folder}")
    conda_create("Rust", folder, f"rust>={_WANTED}", f"rust-std-{TARGET}")


def _from_conda(folder: Path) -> Toolchain:
    programs = folder / "bin"
    # Cargo would otherwise take the first rustc on PATH, which is the unsuitable one.
    variables = {"RUSTC": str(programs / "rustc")}
    # Macros and build scripts are linked for this machine, which may have no C compiler.
    if not shutil.which("cc") and (linker := next(programs.glob("*-conda-linux-gnu-cc"), None)):
        machine = linker.name.partition("-")[0].upper()
        variables[f"CARGO_TARGET_{machine}_UNKNOWN_LINUX_GNU_LINKER"] = str(linker)
    return Toolchain(programs / "cargo", variables)
