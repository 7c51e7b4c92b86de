"""An S3-compatible bucket. Its keys and region are found as AWS's own tools find them."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from obstore.exceptions import BaseError
from obstore.store import S3Store

from parl_schemas.errors import Unreachable
from parl_schemas.messages import Blob
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

T = TypeVar("T")

_BUCKET_ERRORS = (BaseError, OSError)
_RETRY_S = 0.5
_VERSION = "v1"


class Bucket:
    def __init__(self, url: str, endpoint: str | None, settings: Settings) -> None:
        self._name = f"{url} at {endpoint}" if endpoint else url
        self._timeout_s = settings.connect_timeout_ms / 1000
        self._down = False
        self._store = S3Store.from_url(
            url,
            config={"endpoint": endpoint} if endpoint else {},
            client_options={
                "allow_http": (endpoint or "").startswith("http:"),
                "connect_timeout": timedelta(seconds=self._timeout_s),
            },
            retry_config={"max_retries": 1},
        )

    async def check(self) -> None:
        try:
            async with asyncio.timeout(2 * self._timeout_s):
                await self._store.put_async(f"{_VERSION}/check", b"")
                await self._read(f"{_VERSION}/check")
                await self._read(f"{_VERSION}/none")  # AWS denies this without list permission.
        except _BUCKET_ERRORS as error:
            raise Unreachable(
                f"can't use the bucket {self._name} ({_cause(error)}); check PARL_BLOB_URL, "
                "PARL_BLOB_ENDPOINT, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from error

    async def put(self, blob: Blob, data: bytes) -> None:
        # In one request, since a crash would leave the parts of an upload behind.
        upload = partial(self._store.put_async, _path(blob), data, use_multipart=False)
        await self._retry_forever(upload)

    async def get(self, blob: Blob) -> bytes | None:
        return await self._retry_forever(partial(self._read, _path(blob)))

    async def paths(self, tenant: str, folder: str) -> list[str]:
        async def listed() -> list[str]:
            found = await self._store.list(f"{_VERSION}/tenant-{tenant}/{folder}").collect_async()
            return [item["path"] for item in found]

        return await self._or_unreachable(listed())

    async def erase(self, tenant: str, folder: str) -> None:
        for path in await self.paths(tenant, folder):
            await self._or_unreachable(self._store.delete_async(path))

    async def _or_unreachable(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except _BUCKET_ERRORS as error:
            cause = f"({_cause(error)}); it needs the rights to list and to delete"
            raise Unreachable(f"can't erase from the bucket {self._name} {cause}") from error

    async def _read(self, path: str) -> bytes | None:
        try:
            return bytes(await (await self._store.get_async(path)).bytes_async())
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error):  # A wrong endpoint must not fail runs.
                raise
            return None

    async def _retry_forever(self, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                result = await work()
            except _BUCKET_ERRORS as error:
                if not self._down:
                    log.warning("the bucket %s failed; waiting: %s", self._name, _cause(error))
                self._down = True
                await asyncio.sleep(_RETRY_S)
            else:
                self._down = False
                return result


def _path(blob: Blob) -> str:
    return f"{_VERSION}/tenant-{blob.tenant}/{blob.digest}"  # A tenant may be named "..".


def _cause(error: Exception) -> str:
    """One line from the library's message, which runs to dozens."""
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    return code[1] if code else str(error).partition("\n")[0][:200] or "no answer"
