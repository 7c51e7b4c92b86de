"""Large records go by reference: to Redis or a bucket, with a `Blob` in their place."""

from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING

from parl_infra.redis.errors import COUNTS
from parl_infra.redis.store import RedisStore
from parl_schemas.base import Record
from parl_schemas.catalog import Catalogs
from parl_schemas.codec import encode
from parl_schemas.errors import ConfigError
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Cancel
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_infra.blobs.bucket import Bucket

INLINE_BYTES = 512_000
_PIECE_BYTES = 4 << 20  # Redis serves nobody else while it handles one command.
_LOST = "a large value was lost from the store"


class Blobs:
    def __init__(self, store: RedisStore, settings: Settings, catalogs: Catalogs) -> None:
        self._store = store
        self._settings = settings
        self._catalogs = catalogs
        self._buckets: dict[str, Bucket] = {}

    @property
    def bucket(self) -> str | None:
        """Where new ones go, unless that is Redis. The orchestrators decide for all."""
        fleet = self._catalogs.fleet
        return fleet.blob_url if fleet else self._settings.blob_url

    async def check(self, bucket: str | None) -> None:
        """That this process can use it."""
        if bucket is not None:
            await self._open(bucket).check()

    async def put(self, record: Record, data: bytes) -> bytes:
        """Stores the record's bytes, and gives those of its stand-in."""
        blob = Blob(
            request_id=record.request_id,
            tenant=record.tenant,
            digest=sha256(data).hexdigest(),
            size=len(data),
            bucket=self.bucket,
            instead=_instead(record),
        )
        if blob.bucket is not None:
            await self._open(blob.bucket).put(blob, data)
            return encode(blob)
        store, ttl_ms = self._store, self._settings.keep_ms
        for key, start in self._pieces(blob):
            piece = data[start : start + _PIECE_BYTES]
            await store.patiently(partial(store.client.set, key, piece, px=ttl_ms), "write")
        return encode(blob)

    async def get(self, blob: Blob) -> bytes | None:
        if blob.bucket is not None:
            return await self._open(blob.bucket).get(blob)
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

    def _open(self, url: str) -> "Bucket":
        if url not in self._buckets:
            try:
                from parl_infra.blobs.bucket import Bucket
            except ImportError as error:
                raise ConfigError(f"{url} needs the extra parl-runtime[s3] ({error})") from None
            fleet, endpoint = self._catalogs.fleet, self._settings.blob_endpoint
            if endpoint is None and fleet and self._settings.blob_url is None:
                endpoint = fleet.blob_endpoint
            self._buckets[url] = Bucket(url, endpoint, self._settings)
        return self._buckets[url]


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
