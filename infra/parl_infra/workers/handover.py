"""The note that a stopping worker leaves for a partition's next owner. With it, the worker can
leave the group at once and still finish the records that it has started.

A note expires unless it is renewed. Without a note, the next owner runs every uncommitted record,
which is wasteful but safe.
"""

from aiokafka.structs import TopicPartition
from pydantic import Field

from parl_infra.ports import Store
from parl_schemas.base import Versioned
from parl_schemas.codec import encode

_FINAL_TTL_MS = 600_000  # How long the final note waits for a next owner.


class HandoverNote(Versioned):
    running: list[int] = Field(default_factory=list)
    done: list[int] = Field(default_factory=list)


class Handover:
    def __init__(self, store: Store, group: str, lease_ms: int) -> None:
        self._store = store
        self._group = group
        self._lease_ms = lease_ms

    async def read(self, tp: TopicPartition) -> HandoverNote:
        value = await self._store.get(self._key(tp))
        return HandoverNote.model_validate_json(value) if value else HandoverNote()

    async def write(self, tp: TopicPartition, note: HandoverNote) -> None:
        ttl_ms = self._lease_ms if note.running else _FINAL_TTL_MS
        await self._store.put(self._key(tp), encode(note), ttl_ms)

    def _key(self, tp: TopicPartition) -> str:
        return f"parl:handover:{self._group}:{tp.topic}:{tp.partition}"
