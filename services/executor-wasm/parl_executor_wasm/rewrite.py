"""The changes that the host makes to a module before compiling it. No code is changed."""

from parl_executor_wasm import binary
from parl_executor_wasm.binary import Export, Id, Kind, Reader, Section

VERSION = 1

START = "parl:start"
GLOBAL = "parl:global:"


def expose(data: bytes) -> bytes:
    """Exports each mutable global, for snapshots. Also exports the start function instead of
    letting it run by itself, so the host can apply a step's limits. `data` has passed `check`."""
    sections = binary.read_sections(data)
    variables = binary.entries(sections, Id.GLOBAL, Reader.global_)
    mutable = [index for index, variable in enumerate(variables) if variable.mutable]
    exports = binary.entries(sections, Id.EXPORT, Reader.export)
    exports += [Export(f"{GLOBAL}{n}", Kind.GLOBAL, index) for n, index in enumerate(mutable)]
    exports += [
        Export(START, Kind.FUNCTION, Reader(section.body).uleb())
        for section in sections
        if section.id == Id.START
    ]
    exported = Section(Id.EXPORT, binary.vector(map(binary.write_export, exports)))
    return binary.write_sections(
        exported if section.id == Id.EXPORT else section
        for section in sections
        if section.id != Id.START
    )
