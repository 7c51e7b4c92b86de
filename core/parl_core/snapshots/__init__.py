"""A run's state as bytes.

`stored` declares the format, apart from the classes that the machine works on. `convert` copies
between the two, so that a working field can be renamed or moved without changing what is stored.
`dormant` is the compressed form, for a run that only waits.
"""

from functools import partial

from pydantic import TypeAdapter

from parl_core.machine import Run
from parl_core.snapshots import dormant
from parl_core.snapshots.convert import to_stored, to_working
from parl_core.snapshots.stored import Snapshot
from parl_schemas.packing import PACKED, pack, unpack

_adapter = TypeAdapter(Snapshot)
_dump = partial(_adapter.dump_json, exclude_defaults=True, warnings=False)


def encode_run(run: Run) -> bytes:
    snapshot = Snapshot(1, to_stored(run))
    return pack(snapshot, _dump) if run.usage.shares_values else _dump(snapshot)


def encode_dormant(run: Run) -> bytes:
    """For a run that is `dormant.is_idle`."""
    return dormant.compress(run, encode_run(run))


def decode_dormant(data: bytes) -> Run:
    run = decode(data)
    assert isinstance(run, Run)
    return run


def encode_parts(names: list[str]) -> bytes:
    """Stands in place of a snapshot that is stored in several parts."""
    return _dump(Snapshot(1, parts=names))


def decode(data: bytes) -> Run | list[str]:
    """The run, or the names of its snapshot's parts."""
    if data.startswith(dormant.PREFIX):
        data = dormant.decompress(data)
    if data.startswith(PACKED):
        snapshot = _adapter.validate_python(unpack(data))
    else:
        snapshot = _adapter.validate_json(data)
    found: Run | list[str] = snapshot.parts if snapshot.run is None else to_working(snapshot.run)
    return found
