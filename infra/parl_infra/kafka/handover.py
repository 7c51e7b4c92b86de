"""What a stopping worker tells the next owner of a partition, so that it can leave the group at
once and still finish the records that it has started.

The note lapses unless it is renewed. Without one, the next owner runs every record that is not
committed, which is safe and only wasteful.
"""

from aiokafka.structs import TopicPartition
from pydantic import Field

from parl_infra.ports import Store
from parl_schemas.base import Versioned
from parl_schemas.codec import encode

_KEPT_MS = 600_000  # A last note, for an owner that is slow to come.


class Note(Versioned):
    running: list[int] = Field(default_factory=list)
    done: list[int] = Field(default_factory=list)


class Handover:
    def __init__(self, store: Store, group: str, lease_ms: int) -> None:
        self._store = store
        self._group = group
        self._lease_ms = lease_ms

    async def read(self, place: TopicPartition) -> Note:
        value = await self._store.get(self._key(place))
        return Note.model_validate_json(value) if value else Note()

    async def write(self, place: TopicPartition, note: Note) -> None:
        ttl_ms = self._lease_ms if note.running else _KEPT_MS
        await self._store.put(self._key(place), encode(note), ttl_ms)

    def _key(self, place: TopicPartition) -> str:
        return f"parl:handover:{self._group}:{place.topic}:{place.partition}"
