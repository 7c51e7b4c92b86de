"""Fetching a ParlAgent's module, from a ConfigMap or a URL."""

import asyncio
from base64 import b64decode
from hashlib import sha256

import aiohttp
from kubernetes.client import ApiException, CoreV1Api

from parl_operator.resource import ConfigMapKey, Module
from parl_schemas.abi import MAX_MODULE_BYTES
from parl_schemas.errors import ConfigError, Unreachable

_TIMEOUT_S = 120


async def fetch(module: Module, namespace: str) -> bytes:
    """Raises `Unreachable` for a missing module, since its resource may be applied later."""
    if module.config_map is not None:
        data = await asyncio.to_thread(_from_config_map, module.config_map, namespace)
    else:
        data = await _download(module.url or "")
    if module.sha256 not in (None, found := sha256(data).hexdigest()):
        raise ConfigError(f"the module's SHA-256 is {found}, and module.sha256 says otherwise")
    return data


def _from_config_map(place: ConfigMapKey, namespace: str) -> bytes:
    try:
        found = CoreV1Api().read_namespaced_config_map(
            place.name, namespace, _request_timeout=_TIMEOUT_S
        )
    except ApiException as error:
        raise Unreachable(f"can't read the ConfigMap {place.name}: {error.reason}") from None
    if place.key not in (binary := found.binary_data or {}):
        raise Unreachable(f"the ConfigMap {place.name} has no {place.key} in its binaryData")
    return b64decode(binary[place.key])


async def _download(url: str) -> bytes:
    data, timeout = bytearray(), aiohttp.ClientTimeout(_TIMEOUT_S)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
            session.get(url) as response,
        ):
            if response.status != 200:
                raise Unreachable(f"module.url answered {response.status}")
            async for piece in response.content.iter_any():
                data += piece
                if len(data) > MAX_MODULE_BYTES:
                    raise ConfigError(f"the module is over the limit of {MAX_MODULE_BYTES:,} bytes")
    except (aiohttp.ClientError, TimeoutError) as error:
        # The error's text is left out, since it may quote a signed URL.
        raise Unreachable(f"can't fetch module.url ({type(error).__name__})") from None
    return bytes(data)
