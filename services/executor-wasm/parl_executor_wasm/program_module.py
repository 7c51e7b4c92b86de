"""The module that runs plans in Python. It is built once, with no network, into the cache."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from hashlib import sha256
from pathlib import Path

from parl_core.model_text.reasoning import FRAMES, LONE_ENDS, REASONING, XML_FRAMES
from parl_executor_wasm import modules
from parl_executor_wasm.building.python import generic, preinitialize, sources
from parl_executor_wasm.compiler import CompiledModule, Compiler
from parl_infra.programs import cache

_log = logging.getLogger("parl")

MARKERS = {
    "reasoning": {start: kind.ends for start, kind in REASONING.items()},
    "lone_ends": sorted(LONE_ENDS),
    "frames": [m for start, ends in (FRAMES | XML_FRAMES).items() for m in (start, *ends)],
}


def built(say: Callable[[str], None]) -> Path:
    """The module's file, whose stem is its name."""
    sdk = sources.sdk(with_programs=True)

    def build(folder: Path) -> None:
        say(f"Preparing the runtime for plans in Python in {folder}; this is done once")
        data = preinitialize.build_for_programs(sdk, MARKERS, say)
        folder.mkdir()
        (folder / f"{modules.name_of(data)}.wasm").write_bytes(data)

    inputs = repr((generic.cache_name(), sdk, MARKERS)).encode()
    folder = cache.install(f"python-plans-{sha256(inputs).hexdigest()[:16]}", build)
    return next(folder.glob("*.wasm"))


class ProgramModule:
    def __init__(self, compiler: Compiler, say: Callable[[str], None] = _log.warning) -> None:
        self._compiler = compiler
        self._say = say
        self._path: Path | None = None
        self._building = asyncio.Lock()

    async def load(self) -> CompiledModule:
        async with self._building:
            path = self._path = self._path or await asyncio.to_thread(built, self._say)
        return await self._compiler.load(path.stem, lambda _: asyncio.to_thread(path.read_bytes))


async def prepare(say: Callable[[str], None] = _log.warning) -> None:
    """Builds and compiles the module, unless the cache has it."""
    async with aclosing(Compiler()) as compiler:
        await ProgramModule(compiler, say).load()
