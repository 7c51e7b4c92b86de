"""The sandbox's side of a build: it compiles and imports the agent, ready to be saved.

The builder sends `add` for each source file, and learns what the file imports. Then it sends
`load`, and saves the memory. Every event after that is a turn. For the module that runs plans in
Python, it sends `load_programs` instead.
"""

import asyncio
import gc
import importlib
import json
import sys
import traceback
from types import ModuleType
from typing import Any

from parl_agent import calls, entry, failures, system
from parl_agent.errors import Error
from parl_agent.imports import Import, imports
from parl_agent.turns import Run
from parl_agent.wire import Outbox, readable

_MIN_GAP_BYTES = 16 << 10
_fillers: list[object] = []


class Builder:
    def __init__(self, boot: ModuleType) -> None:
        self._boot = boot
        self._outbox = Outbox()
        self._own: set[str] = set()
        self._imports: list[Import] = []
        self._outbox.printed.capture()
        system.install()

    def handle(self, event: str) -> str:
        request = json.loads(event)
        reply: dict[str, Any] = {}
        try:
            if "add" in request:
                reply["imports"] = self._add(**request["add"])
            else:
                if "load" in request:
                    self._load(request["load"])
                else:
                    self._load_programs(request["load_programs"])
                # A collection writes to each object that it examines, which would unshare pages.
                gc.collect()
                gc.freeze()
                _fill_heap_gaps()
        except Error as error:
            reply["error"] = readable(str(error))
        except BaseException as error:
            reply["error"] = readable(
                f"importing it failed:\n{failures.format_traceback(error).rstrip()}"
            )
        reply["printed"] = self._outbox.printed.take()
        return json.dumps(reply)

    def _add(self, name: str, path: str, text: str) -> list[str]:
        package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
        if name in sys.modules or name in self._boot.IMPORTER.sources:
            raise Error(f"{path} would hide the module {name}, which Python or PARL has; rename it")
        try:
            self._boot.IMPORTER.add(name, path, text)
        except SyntaxError as error:
            shown = "".join(traceback.format_exception_only(error)).rstrip()
            raise Error(f"{path} is not valid Python:\n{shown}") from None
        found = imports(text, path, package)
        self._own.add(name)
        self._imports += found
        return [each.name for each in found]

    def _load(self, name: str) -> None:
        for each in self._imports:
            self._provide(each)
        self._imports.clear()
        module = importlib.import_module(name)
        found = entry.find(module)
        _warm_up(self._boot)
        self._boot.WitWorld.handle = Run(found, self._outbox, self._boot.REGISTERS).step

    def _load_programs(self, markers: dict[str, Any]) -> None:
        turns = importlib.import_module("parl_agent.programs.turns")
        self._boot.WitWorld.handle = turns.prepare(markers, self._outbox, self._boot.REGISTERS)

    def _provide(self, wanted: Import) -> None:
        """Imports a library module now, so that no turn pays for it."""
        if wanted.name in self._own:
            return
        missing = wanted.name
        if wanted.name.partition(".")[0] not in self._own:
            try:
                importlib.import_module(wanted.name)
                return
            except ImportError as error:
                missing = error.name or missing
        if wanted.required:
            needs = "" if f"{wanted.name}.".startswith(f"{missing}.") else f" (it needs {missing})"
            raise Error(
                f"{wanted.place}: the module {wanted.name} is not available{needs}. An agent can"
                " import parl_agent, the Python files beside its own, and the standard library"
                " apart from what needs an operating system. Do other work in a tool"
            )


def _warm_up(boot: ModuleType) -> None:
    """Runs a dummy agent, so that CPython specializes its bytecode once for all instances."""

    async def agent(intent: Any) -> Any:
        await calls.call_tool("first", intent)
        return await asyncio.gather(calls.call_tool("second"), calls.sleep(1))

    turn = {"now_ns": 0, "seed": ""}
    for _ in range(20):
        run = Run(entry.Entry(agent, is_tool=False), Outbox(), boot.REGISTERS)
        run.step(json.dumps({**turn, "intent": {"key": [1, 2.5, "text"]}}))
        for ids in ([1], [2, 3]):
            run.step(json.dumps({**turn, "results": [{"id": id, "output": {}} for id in ids]}))
    asyncio._set_running_loop(None)


def _fill_heap_gaps() -> None:
    """Fills the small gaps in the heap, so that a turn's objects lie together on a few pages.

    malloc takes the smallest gap that fits, and each gap that it took would unshare a page.
    """
    _fillers.extend([None] * 100_000)
    start = last = 0
    for index in range(len(_fillers)):
        _fillers[index] = filler = object()
        if not 0 < id(filler) - last <= 256:
            start = id(filler)
        last = id(filler)
        if last - start > _MIN_GAP_BYTES:
            break
