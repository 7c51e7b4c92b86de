"""Building a Cargo project into a WASM module."""

import hashlib
import json
import os
import subprocess
import tomllib
from collections.abc import Callable
from pathlib import Path

import parl_guest
from parl_executor_wasm.building.rust_toolchain import TARGET, toolchain
from parl_schemas.errors import ParlError

__all__ = ["build", "install_sdk", "sdk_version", "toolchain"]

SDK = parl_guest.ROOT / "rust"
SDK_IN_PROJECT = ".parl/sdk/rust"


def sdk_version() -> str:
    manifest = tomllib.loads((SDK / "parl" / "Cargo.toml").read_text(encoding="utf-8"))
    return str(manifest["package"]["version"])


def build(manifest: Path, out: Path, say: Callable[[str], None]) -> None:
    """Build the package of `manifest` in release mode. Cargo reports to stderr as it goes."""
    manifest = manifest.resolve()
    try:
        text = manifest.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise ParlError(f"cannot read {manifest}: {error.strerror}") from error
    if SDK_IN_PROJECT in text:
        install_sdk(manifest.parent)
    module = _module(manifest, _run_cargo(manifest, say))
    try:
        _write_atomically(out, module.read_bytes())
    except OSError as error:
        raise ParlError(f"cannot write {out}: {error}") from error


def install_sdk(project: Path) -> None:
    """Make the project's copy of the SDK match this PARL's."""
    copy = project / SDK_IN_PROJECT
    wanted = _sources(SDK)
    try:
        for name in _sources(copy) - wanted:
            (copy / name).unlink(missing_ok=True)
        for name in wanted:
            content = (SDK / name).read_bytes()
            # Cargo rebuilds any file with a new timestamp, even if the content is the same.
            if not (copy / name).exists() or (copy / name).read_bytes() != content:
                _write_atomically(copy / name, content)
    except OSError as error:
        raise ParlError(f"cannot copy the Rust SDK to {copy}: {error}") from error


def _sources(sdk: Path) -> set[Path]:
    return {
        path.relative_to(sdk) for path in (*sdk.glob("*/Cargo.toml"), *sdk.glob("*/src/**/*.rs"))
    }


def _run_cargo(manifest: Path, say: Callable[[str], None]) -> str:
    """Build, and return cargo's JSON messages."""
    tools = toolchain(say, manifest.parent)
    environment = tools.environment()
    # Cargo runs in the project, to find .cargo/config.toml, but this path is relative to here.
    if target_dir := environment.get("CARGO_TARGET_DIR"):
        environment["CARGO_TARGET_DIR"] = str(Path(target_dir).absolute())
    command = [str(tools.cargo), "rustc", "--lib", "--release", "--target", TARGET]
    command += ["--manifest-path", str(manifest), "--message-format", "json-render-diagnostics"]
    # Cargo tells packages apart by name, and changes by timestamp. In a shared target folder it
    # would give one checkout the module of another, unless their options differ.
    command += ["--", "--cfg", f"parl_{hashlib.sha256(bytes(manifest)).hexdigest()[:16]}"]
    try:
        result = subprocess.run(
            command,
            cwd=manifest.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ParlError(f"cannot run {tools.cargo}: {error.strerror}") from error
    if result.returncode:
        raise ParlError(f"cargo could not build {manifest}; its errors are above")
    return result.stdout


def _module(manifest: Path, messages: str) -> Path:
    """The module that cargo built for this package, as opposed to a dependency."""
    for line in messages.split("\n"):
        try:
            message = json.loads(line)
        except ValueError:
            continue  # A macro may print what it likes.
        if (
            isinstance(message, dict)
            and message.get("reason") == "compiler-artifact"
            and "cdylib" in message["target"]["crate_types"]
            and Path(message["manifest_path"]).resolve() == manifest
        ):
            for name in message["filenames"]:
                if name.endswith(".wasm"):
                    return Path(name)
    raise ParlError(
        f"{manifest} built no WASM module: it must be a package's manifest,"
        ' with `crate-type = ["cdylib"]` under [lib]'
    )


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
