"""The generic runtime's one module: the standard library, an importer, and the export `step`.

componentize-py runs this file alone, as `parl_boot`, and keeps the memory that it leaves. That
is the only time that the interpreter has files, so the library's source is read in then. The SDK
and the agent are added when an agent is built, and so the runtime outlasts changes to either.
"""

import importlib
import json
import linecache
import sys
import zlib
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

REGISTERS = array("Q", bytes(40))
"""The time in nanoseconds, then the state of `os.urandom`. The C library reads them from here."""

# What the SDK needs, and what the library imports late or from C, where a build can't see it.
# A module that is first imported in a turn is compiled in that turn, by every instance.
_LOADED = """
    _strptime ast asyncio contextvars copy dataclasses datetime decimal difflib encodings.ascii
    encodings.idna encodings.latin_1 encodings.unicode_escape encodings.utf_16 encodings.utf_8_sig
    gc hashlib heapq random string tokenize traceback typing unicodedata uuid warnings
"""
# These need a screen, a process or a C library that isn't there, or are tools for a terminal.
_LEFT_OUT = """
    __phello__ _pyrepl antigravity ctypes curses dbm ensurepip idlelib multiprocessing pydoc_data
    site-packages ssl test tkinter turtle turtledemo venv webbrowser
"""


class Source(NamedTuple):
    path: str
    package: bool
    code: Callable[[], CodeType]


class Importer:
    """Finds and loads modules that are in memory."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def add(self, name: str, path: str, text: str) -> None:
        """Compiles the module now, and keeps its lines for tracebacks."""
        code = compile(text, path, "exec", dont_inherit=True)
        lines = [line + "\n" for line in text.split("\n")]
        linecache.cache[path] = (len(text), None, lines, path)
        self.sources[name] = Source(path, path.endswith("__init__.py"), lambda: code)

    def add_packed(self, name: str, path: str, packed: bytes) -> None:
        read = partial(_unpack, packed)
        linecache.cache[path] = (read,)
        code = partial(_compile, read, path)
        self.sources[name] = Source(path, path.endswith("__init__.py"), code)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=source.path, is_package=source.package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.sources[module.__name__].code(), vars(module))


def _unpack(packed: bytes) -> str:
    return decode_source(zlib.decompress(packed))


def _compile(read: Callable[[], str], path: str) -> CodeType:
    return compile(read(), path, "exec", dont_inherit=True)


class WitWorld:
    """componentize-py looks for this name."""

    handle: Callable[[str], str]

    def step(self, event: str) -> str:
        return WitWorld.handle(event)


def _install_sdk(event: str) -> str:
    """The first event of a build is the SDK's source, by module. The SDK takes the later ones."""
    for name, (path, text) in json.loads(event).items():
        IMPORTER.add(name, path, text)
    building = importlib.import_module("parl_agent.building")
    WitWorld.handle = building.Builder(sys.modules[__name__]).handle
    return "{}"


def _prepare() -> None:
    for name in _LOADED.split():
        importlib.import_module(name)
    library = Path(linecache.__file__).parent
    for top in sorted(library.iterdir()):
        if top.stem not in _LEFT_OUT.split():
            for file in [top] if top.suffix == ".py" else sorted(top.rglob("*.py")):
                name = ".".join(file.relative_to(library).with_suffix("").parts)
                packed = zlib.compress(file.read_bytes())
                IMPORTER.add_packed(name.removesuffix(".__init__"), str(file), packed)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), IMPORTER)
    Path(__file__).with_name("registers").write_text(str(REGISTERS.buffer_info()[0]))
    WitWorld.handle = _install_sdk


IMPORTER = Importer()

if __name__ == "parl_boot":
    _prepare()
