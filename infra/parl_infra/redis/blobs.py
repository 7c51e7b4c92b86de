"""Large records by reference: the bytes go to the store, and a `Blob` takes their place."""

from functools import partial
from hashlib import sha256

from parl_infra.redis.errors import COUNTS
from parl_infra.redis.store import RedisStore
from parl_schemas.base import Record
from parl_schemas.codec import encode
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Cancel

INLINE_BYTES = 512_000
_PIECE_BYTES = 4 << 20  # Redis serves nobody else while it handles one command.
_LOST = "a large value was lost from the store"


class Blobs:
    def __init__(self, store: RedisStore, ttl_ms: int) -> None:
        self._store = store
        self._ttl_ms = ttl_ms

    async def put(self, record: Record, data: bytes) -> bytes:
        """Stores the record's bytes, and gives those of its stand-in."""
        blob = Blob(
            request_id=record.request_id,
            tenant=record.tenant,
            digest=sha256(data).hexdigest(),
            size=len(data),
            instead=_instead(record),
        )
        for key, start in self._pieces(blob):
            piece = data[start : start + _PIECE_BYTES]
            await self._store.patiently(
                partial(self._store.client.set, key, piece, px=self._ttl_ms), "write"
            )
        return encode(blob)

    async def get(self, blob: Blob) -> bytes | None:
        pieces = []
        for key, _ in self._pieces(blob):
            piece = await self._store.patiently(partial(self._store.client.get, key))
            if piece is None:
                COUNTS["read"] += 1
                return None
            pieces.append(piece)
        return b"".join(pieces)

    def _pieces(self, blob: Blob) -> list[tuple[str, int]]:
        name = self._store.key(f"tenant:{blob.tenant}:blob:{blob.digest}")
        return [(f"{name}:{start}", start) for start in range(0, blob.size, _PIECE_BYTES)]


def _instead(record: Record) -> Outcome | Cancel:
    if not isinstance(record, Outcome):
        return Cancel(request_id=record.request_id, tenant=record.tenant, error=_LOST)
    # Enough to keep the request_id taken, so that the run's writes are not made again.
    return Outcome(
        request_id=record.request_id,
        tenant=record.tenant,
        status=record.status,
        error=record.error,
        notes=[f"{_LOST}: this run's answer and steps are gone"],
        created_at=record.created_at,
        ended_at=record.ended_at,
        revision=record.revision,
        fingerprint=record.fingerprint,
    )
