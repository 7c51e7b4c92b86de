"""Reads the Python files that go into a module: the SDK, the agent and the agent's imports."""

import sys
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from parl_executor_wasm.building.python.generic import BOOT, SDK
from parl_schemas.errors import ConfigError

_PACKAGE = "__init__.py"


class File(NamedTuple):
    name: str  # The name of the Python module.
    path: str  # As tracebacks show it. Relative, to reveal nothing of the builder's machine.
    text: str


def sdk(with_programs: bool = False) -> list[File]:
    paths = sorted((SDK.rglob if with_programs else SDK.glob)("*.py"))
    names = (".".join(path.relative_to(SDK.parent).with_suffix("").parts) for path in paths)
    return [
        _read(name.removesuffix(".__init__"), path, SDK.parent)
        for name, path in zip(names, paths, strict=True)
        if path != BOOT
    ]


def main(source: Path) -> File:
    """The agent's own file. It keeps its module name if possible, so siblings can import it."""
    name = source.stem
    taken = name in sys.stdlib_module_names or name == SDK.name or name.startswith("__")
    return _read(name if name.isidentifier() and not taken else "__agent__", source, source.parent)


def siblings(source: Path, name: str) -> Iterator[File]:
    """The files beside `source` that `import name` runs: its packages, then the module."""
    root, parts = source.parent, name.split(".")
    if parts[0] == SDK.name or not all(part.isidentifier() for part in parts):
        return
    for depth in range(1, len(parts) + 1):
        module, stem = ".".join(parts[:depth]), root.joinpath(*parts[:depth])
        file = stem.with_suffix(".py")
        if (stem / _PACKAGE).is_file():
            yield _read(module, stem / _PACKAGE, root)
        elif file.is_file():
            if file != source:
                yield _read(module, file, root)
            return
        elif parts[0] not in sys.stdlib_module_names and any(stem.rglob("*.py")):
            yield File(module, (stem / _PACKAGE).relative_to(root).as_posix(), "")
        else:
            return


def _read(name: str, path: Path, root: Path) -> File:
    try:
        # As Python reads a file: by its BOM or coding line, with any kind of line end.
        text = decode_source(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    except (SyntaxError, UnicodeError) as error:
        raise ConfigError(f"can't read {path}: {error}; save it as UTF-8") from None
    return File(name, path.relative_to(root).as_posix(), text)
