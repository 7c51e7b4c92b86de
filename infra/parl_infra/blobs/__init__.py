"""The claim-check pattern: a large record goes to Redis or a `bucket`, and Kafka gets a `Blob`.

A blob's name begins with a folder of its run's own, so that all of a run's blobs can be erased.
"""

import asyncio
from collections.abc import Coroutine
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from parl_infra.extras import needs_extra
from parl_infra.redis.store import RedisStore
from parl_infra.tasks import Tasks
from parl_infra.telemetry.server_errors import REDIS_ERRORS
from parl_schemas.base import Record
from parl_schemas.catalog import Catalogs
from parl_schemas.codec import encode
from parl_schemas.messages import Blob, Call
from parl_schemas.outcomes import ErrorCode, Outcome
from parl_schemas.records import Cancel
from parl_schemas.settings import Settings
from parl_schemas.values import digest

if TYPE_CHECKING:
    from parl_infra.blobs.bucket import Bucket

INLINE_BYTES = 512_000
_PIECE_BYTES = 4 << 20  # Redis serves nobody else while it handles one command.
_PART_BYTES = 16_000
_MAX_SHARED = 12
_LOST_MESSAGE = "a large value was lost from the store"


class Blobs:
    def __init__(self, store: RedisStore, settings: Settings, catalogs: Catalogs) -> None:
        self._uploading: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._store = store
        self._settings = settings
        self._catalogs = catalogs
        self._buckets: dict[str, Bucket] = {}

    @property
    def bucket(self) -> str | None:
        """The bucket for new blobs, or None for Redis. The orchestrators' setting wins."""
        fleet = self._catalogs.fleet
        return fleet.blob_url if fleet else self._settings.blob_url

    async def check(self, bucket: str | None) -> None:
        """Raises unless this process can use the bucket."""
        if bucket is not None:
            await self._open(bucket).check()

    def put(self, record: Record, data: bytes, tasks: Tasks) -> Coroutine[Any, Any, bytes]:
        """Starts storing the record's bytes. The coroutine gives the encoded `Blob` when done."""
        blob = Blob(
            request_id=record.request_id,
            tenant=record.tenant,
            digest=_name(record, data),
            size=len(data),
            bucket=self.bucket,
            instead=_substitute(record),
        )
        uploads = []
        if not (
            isinstance(record, Call) and record.shares_values and (parts := _split(record, data))
        ):
            uploads.append(self._upload(blob, data, tasks))
        else:
            blob.parts = []
            for part in parts:
                if len(part) < _PART_BYTES:
                    blob.parts.append(part.decode())
                else:
                    blob.parts.append(name := (_name(record, part), len(part)))
                    uploads.append(self._upload(_part(blob, *name), part, tasks))

        async def finish() -> bytes:  # Does not capture `data`, so waiting calls share one copy.
            await asyncio.gather(*map(asyncio.shield, uploads))
            return encode(blob)

        return finish()

    def _upload(self, blob: Blob, data: bytes, tasks: Tasks) -> asyncio.Task[None]:
        name = (blob.tenant, blob.digest)
        if name not in self._uploading:
            task = self._uploading[name] = tasks.spawn(self._store_bytes(blob, data))
            task.add_done_callback(lambda _: self._uploading.pop(name))
        return self._uploading[name]

    async def _store_bytes(self, blob: Blob, data: bytes) -> None:
        if blob.bucket is not None:
            await self._open(blob.bucket).put(blob, data)
            return
        store, ttl_ms = self._store, self._settings.keep_ms
        pieces, index_key = self._pieces(blob), self._index_key(blob)

        async def add_to_index() -> None:
            pipe = store.client.pipeline(transaction=False)
            pipe.sadd(index_key, *(key for key, _ in pieces))
            pipe.pexpire(index_key, ttl_ms)
            await pipe.execute()

        await store.retry_forever(add_to_index, "write")
        for key, start in pieces:
            piece = data[start : start + _PIECE_BYTES]
            await store.retry_forever(partial(store.client.set, key, piece, px=ttl_ms), "write")
        await store.retry_forever(add_to_index, "write")  # The index must expire last.

    async def get(self, blob: Blob) -> bytes | None:
        if blob.parts is not None:
            found = [
                part.encode() if isinstance(part, str) else await self.get(_part(blob, *part))
                for part in blob.parts
            ]
            return None if None in found else b"".join(filter(None, found))
        if blob.bucket is not None:
            return await self._open(blob.bucket).get(blob)
        pieces = []
        for key, _ in self._pieces(blob):
            piece = await self._store.retry_forever(partial(self._store.client.get, key))
            if piece is None:
                REDIS_ERRORS["read"] += 1
                return None
            pieces.append(piece)
        return b"".join(pieces)

    async def has_any(self, run: Record) -> bool:
        store, bucket = self._store, self.bucket
        if await store.retry_forever(partial(store.client.exists, self._index_key(run))):
            return True
        return bucket is not None and bool(await self._open(bucket).paths(run.tenant, _folder(run)))

    async def erase(self, run: Record) -> None:
        store, index_key = self._store, self._index_key(run)
        keys = await store.retry_forever(partial(store.client.smembers, index_key))
        for key in [*keys, index_key]:
            await store.retry_forever(partial(store.client.delete, key), "write")
        if self.bucket is not None:
            await self._open(self.bucket).erase(run.tenant, _folder(run))

    def _index_key(self, run: Record) -> str:
        return self._store.key(f"tenant:{run.tenant}:blobs:{_folder(run)}")

    def _pieces(self, blob: Blob) -> list[tuple[str, int]]:
        name = self._store.key(f"tenant:{blob.tenant}:blob:{blob.digest}")
        return [(f"{name}:{start}", start) for start in range(0, blob.size, _PIECE_BYTES)]

    def _open(self, url: str) -> "Bucket":
        if url not in self._buckets:
            with needs_extra(url, "s3"):
                from parl_infra.blobs.bucket import Bucket
            fleet, endpoint = self._catalogs.fleet, self._settings.blob_endpoint
            if endpoint is None and fleet and self._settings.blob_url is None:
                endpoint = fleet.blob_endpoint
            self._buckets[url] = Bucket(url, endpoint, self._settings)
        return self._buckets[url]


def _folder(run: Record) -> str:
    return digest(run.request_id)


def _name(run: Record, data: bytes) -> str:
    return f"{_folder(run)}/{sha256(data).hexdigest()}"


def _part(blob: Blob, name: str, size: int) -> Blob:
    return blob.model_copy(update={"digest": name, "size": size, "parts": None})


def _leaves(value: Any, depth: int) -> list[Any]:
    """The values inside the small lists and objects that a plan puts around a result."""
    if not depth or not isinstance(value, dict | list) or len(value) > 2 * _MAX_SHARED:
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in _leaves(item, depth - 1)]


def _split(call: Call, data: bytes) -> list[bytes]:
    """Cuts a call's bytes around its largest arguments, so that calls can share their blobs."""
    values = sorted(map(to_json, _leaves(call.args, 3)), key=len)[-_MAX_SHARED:]
    parts, start = [], 0
    for at, value in sorted((data.find(v), v) for v in set(values) if len(v) >= _PART_BYTES):
        if at >= start:
            parts += [data[start:at], value]
            start = at + len(value)
    return [*parts, data[start:]] if parts else []


def _substitute(record: Record) -> Outcome | Cancel:
    """The record that a reader uses if the blob is lost."""
    if not isinstance(record, Outcome):
        return Cancel.failing(record, ErrorCode.DATA_LOST, _LOST_MESSAGE)
    # Enough to keep the request_id taken, so that the run's writes are not made again.
    return Outcome(
        request_id=record.request_id,
        tenant=record.tenant,
        status=record.status,
        error=record.error,
        error_code=record.error_code,
        notes=[f"{_LOST_MESSAGE}: this run's answer and steps are gone"],
        created_at=record.created_at,
        ended_at=record.ended_at,
        revision=record.revision,
        rerun=record.rerun,
        thread=record.thread,
        fingerprint=record.fingerprint,
    )
