"""Creates a project from a template, and builds the WASM modules that its parl.toml declares."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import parl_guest
from parl_infra.extras import needs_extra
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

# A project's name is also that of an app, an agent, a file and a Cargo package.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_CARGO = "Cargo.toml"


class Template(StrEnum):
    PYTHON = "python"
    RUST_WASM = "rust-wasm"
    PYTHON_WASM = "python-wasm"


def create(folder: Path, template: Template) -> None:
    """Fills a new or empty folder, and names the project after it. A failure changes nothing."""
    try:
        target = folder.resolve()
        _check_name(target.name)
        there = target.exists()
        if there and not target.is_dir():
            raise ConfigError(f"{folder} is a file; choose another name")
        if there and any(target.iterdir()):
            raise ConfigError(f"{folder} is not empty; choose another name")
        if not target.parent.is_dir():
            raise ConfigError(f"there is no folder {folder.parent}; make it first")
        with TemporaryDirectory(prefix=".parl-init", dir=target if there else target.parent) as at:
            made = Path(at, target.name)
            _fill(made, template)
            if there:  # Keep the same folder, since a shell may be in it.
                for entry in list(made.iterdir()):
                    entry.rename(target / entry.name)
            else:
                made.rename(target)
    except OSError as error:
        raise ConfigError(f"can't write {folder}: {error.strerror}") from None


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} can't name a project: use up to 64 letters, digits, _ and -, a letter first"
        )


def _fill(project: Path, template: Template) -> None:
    source = parl_guest.ROOT / "templates" / template
    # Installing PARL compiles the templates' Python files as well.
    shutil.copytree(source, project, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [path for path in project.rglob("*") if path.is_file()]:
        path.write_bytes(path.read_bytes().replace(b"__NAME__", project.name.encode()))
        if path.name == "gitignore":
            path.rename(path.with_name(".gitignore"))
    if template is Template.RUST_WASM:
        from parl_executor_wasm.building import rust

        rust.install_sdk(project)


@dataclass(frozen=True, slots=True)
class Module:
    """An agent or a WASM tool that parl.toml declares."""

    name: str
    where: str
    source: Path | None
    path: Path

    def build(self, say: Callable[[str], None]) -> int:
        """Returns the module's size. A build that fails its check leaves the old file in place."""
        with needs_extra("building a WASM module", "wasm"):
            from parl_executor_wasm.building import python, rust
            from parl_executor_wasm.modules import check

        source = self._source()
        builder = python.build if source.suffix == ".py" else rust.build
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".building", dir=self.path.parent) as folder:
                made = Path(folder, self.path.name).absolute()
                builder(source, made, say)
                data = made.read_bytes()
                check(data, f"the build of {self.source}")
                made.replace(self.path)
        except OSError as error:
            raise ConfigError(f"can't build {self.path}: {error}") from None
        return len(data)

    def _source(self) -> Path:
        assert self.source is not None
        source = self.source / _CARGO if self.source.is_dir() else self.source
        if not source.is_file():
            raise ConfigError(f"{self.where}: source: there is no file {source}")
        if source.suffix != ".py" and source.name != _CARGO:
            raise ConfigError(
                f"{self.where}: source: give a .py file, or a {_CARGO} or its folder, not {source}"
            )
        return source

    def unbuilt(self) -> str | None:
        """A message for the user, if the module's file is missing."""
        if self.path.exists():
            return None
        if self.source is None:
            return f"{self.where}: there is no {self.path}; give it a source, and run `parl build`"
        return f"{self.name} is not built; run `parl build`"

    def stale(self) -> str | None:
        """A message for the user, if the source was edited after the last build."""
        if self.source is None or not self.path.exists():
            return None
        files = [self.source]
        if self.source.suffix != ".py":
            crate = self.source if self.source.is_dir() else self.source.parent
            files = [crate / _CARGO, *crate.glob("src/**/*.rs")]
        built = self.path.stat().st_mtime
        for file in files:
            if file.exists() and file.stat().st_mtime > built:
                return f"{file} is newer than {self.path}; run `parl build`"
        return None


def declared(settings: Settings) -> list[Module]:
    if not settings.agents and not settings.wasm:
        return []
    from parl_executor_wasm.tables import agent_tables, tool_tables

    return [
        Module(name, f"{settings.where(key)}.{name}", table.source, table.path(name))
        for key, tables in (("agents", agent_tables(settings)), ("wasm", tool_tables(settings)))
        for name, table in tables.items()
    ]
