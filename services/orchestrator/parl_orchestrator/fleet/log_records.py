"""Gets a record of the run log ready for the machine, which has no I/O."""

from parl_infra.fleet import FleetConnection
from parl_schemas.codec import Unreadable, read_run_record
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome
from parl_schemas.records import RunRecord, catalog_named_by


def lacks_catalog(fleet: FleetConnection, record: RunRecord | Blob) -> bool:
    return (version := catalog_named_by(record)) is not None and version not in fleet.catalog.known


async def resolve(fleet: FleetConnection, record: RunRecord | Blob) -> RunRecord:
    """Fetches the record behind a blob, and the catalog version that the record names."""
    if isinstance(record, Blob):
        whole: RunRecord | Outcome = await fleet.unpack(record, read_run_record) or record.instead
        if isinstance(whole, Outcome) or whole.key != record.key:
            raise Unreadable("the blob does not stand for a record of its run")
        record = whole
    if (version := catalog_named_by(record)) is not None:
        await fleet.catalog.has_version(version)
    return record
