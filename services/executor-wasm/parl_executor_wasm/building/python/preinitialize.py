"""Loads an agent into the generic runtime, and saves the initialized memory as its module."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import parl_agent
from parl_executor_wasm import binary
from parl_executor_wasm.binary import Id, Limits, Section
from parl_executor_wasm.building.python import generic, sources
from parl_executor_wasm.building.python.sandbox import Sandbox
from parl_schemas.abi import ABI_VERSION, MANIFEST_SECTION, Manifest
from parl_schemas.errors import ConfigError

_GAP = re.compile(b"\0" * 1024 + b"+")  # A literal prefix is found in linear time.


def sdk_version() -> str:
    return parl_agent.__version__


def build(source: Path, out: Path, say: Callable[[str], None]) -> None:
    """Writes the module for `source` to `out`. None of the user's code runs outside the sandbox."""
    main = sources.main(source)
    runtime = generic.runtime(say)
    with Sandbox(runtime, str(source)) as sandbox:

        def send(request: dict[str, object]) -> list[str]:
            reply = sandbox.send(request)
            for line in reply.get("printed", "").splitlines():
                say(line)
            if "error" in reply:
                raise ConfigError(f"can't build {source}: {reply['error']}")
            return list(reply.get("imports", []))

        send({file.name: [file.path, file.text] for file in sources.sdk()})
        waiting, seen = [main], {main.name}
        while waiting:
            for name in send({"add": waiting.pop()._asdict()}):
                for file in sources.siblings(source, name):
                    if file.name not in seen:
                        seen.add(file.name)
                        waiting.append(file)
        send({"load": main.name})
        memory = sandbox.memory()
    out.write_bytes(_with_memory(runtime.read_bytes(), memory))


def build_for_programs(
    sdk: list[sources.File], markers: dict[str, Any], say: Callable[[str], None]
) -> bytes:
    """The module that runs plans in Python."""
    runtime = generic.runtime(say)
    with Sandbox(runtime, "the runtime for plans") as sandbox:
        sandbox.send({file.name: [file.path, file.text] for file in sdk})
        if error := sandbox.send({"load_programs": markers}).get("error"):
            raise ConfigError(f"can't build the runtime for plans: {error}")
        return _with_memory(runtime.read_bytes(), sandbox.memory())


def _with_memory(runtime: bytes, memory: bytes) -> bytes:
    """The runtime's only mutable global is its stack pointer, so the memory is all its state."""
    limits = Limits(0, len(memory) // binary.PAGE_BYTES, None)
    replaced = {
        Id.MEMORY.value: binary.vector([binary.write_limits(limits)]),
        Id.DATA.value: binary.vector(
            b"\x00\x41" + binary.sleb(start) + b"\x0b" + binary.sized(memory[start:end])
            for start, end in _extents(memory)
        ),
    }
    sections = [Section(s.id, replaced.get(s.id, s.body)) for s in binary.read_sections(runtime)]
    manifest = Manifest(abi=ABI_VERSION, sdk=f"python {sdk_version()}").model_dump_json()
    return binary.write_sections([*sections, binary.custom(MANIFEST_SECTION, manifest.encode())])


def _extents(memory: bytes) -> list[tuple[int, int]]:
    """The ranges of the memory to write as data segments. The rest is zeros."""
    extents = [(start, end) for start, end in _between_gaps(memory) if start < end]
    first, last = extents[0][0], extents[-1][1]
    # wasmtime shares data among instances only if over half of its range is filled.
    if 2 * sum(end - start for start, end in extents) <= last - first:
        return [(first, last)]
    return extents


def _between_gaps(memory: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    for gap in _GAP.finditer(memory):
        yield start, gap.start()
        start = gap.end()
    yield start, len(memory)
