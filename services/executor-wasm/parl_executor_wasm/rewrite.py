"""What the host changes in a module before it compiles it. The code stays as it is."""

from parl_executor_wasm import binary
from parl_executor_wasm.binary import Export, Id, Kind, Reader, Section

VERSION = 1

START = "parl:start"
GLOBAL = "parl:global:"


def expose(data: bytes) -> bytes:
    """Exports each mutable global, for snapshots, and the start function, which then no longer
    runs by itself: the host calls it, under the limits of a step. `data` has passed `check`."""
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
