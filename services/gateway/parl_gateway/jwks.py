"""A cache of an identity provider's public keys, which the provider rotates."""

import asyncio
import logging
import math
import time
from http import HTTPStatus

import aiohttp
from jwt import InvalidTokenError, PyJWK, PyJWKSet, PyJWTError

from parl_schemas.errors import Unreachable

log = logging.getLogger("parl")

FRESH_S = 300.0
# The least time between fetches, so that tokens with made-up key ids can't flood the provider.
PAUSE_S = 5.0
STALE_S = 86_400.0  # How long the last keys stay valid while the provider is down.


class KeySet:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._url = url
        self._timeout = aiohttp.ClientTimeout(timeout_s)
        self._keys: list[PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None) -> PyJWK:
        age, key = time.monotonic() - self._fetched, self._known(key_id)
        # Only a caller whose key is missing waits for another's fetch.
        if key is None or (age > FRESH_S and not self._fetching.locked()):
            async with self._fetching:
                if time.monotonic() - self._tried > PAUSE_S:
                    await self._fetch()
            age, key = time.monotonic() - self._fetched, self._known(key_id)
        if age > STALE_S:
            raise Unreachable("the keys at jwks_url can't be read; the gateway's log has the cause")
        if key is None:
            raise InvalidTokenError("its key is not among those at jwks_url")
        return key

    def _known(self, key_id: str | None) -> PyJWK | None:
        fitting = [key for key in self._keys if key_id in (None, key.key_id)]
        return fitting[0] if len(fitting) == 1 else None

    async def _fetch(self) -> None:
        try:
            async with (
                aiohttp.ClientSession(timeout=self._timeout, trust_env=True) as session,
                session.get(self._url, allow_redirects=False, raise_for_status=True) as reply,
            ):
                keys = await _read(reply)
        except (aiohttp.ClientError, OSError, PyJWTError, ValueError, TypeError) as error:
            log.warning("can't read the keys at jwks_url: %s: %s", type(error).__name__, error)
        else:
            # Anybody can read this set, so a shared secret in it proves nothing.
            self._keys = [k for k in keys if k.key_type != "oct" and k.public_key_use != "enc"]
            self._fetched = time.monotonic()
        self._tried = time.monotonic()


async def _read(reply: aiohttp.ClientResponse) -> list[PyJWK]:
    if reply.status != HTTPStatus.OK:
        raise ValueError(f"it answers HTTP {reply.status}, and a redirect is not followed")
    try:
        keys = (await reply.json(content_type=None))["keys"]
    except (ValueError, KeyError, TypeError):
        raise ValueError("it is no key set; use the jwks_uri of openid-configuration") from None
    # An empty set is an answer too: the provider has withdrawn every key.
    return [] if keys == [] else PyJWKSet([key for key in keys if isinstance(key, dict)]).keys
