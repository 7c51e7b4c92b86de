"""`/metrics`, `/healthz` and `/readyz`, for a service that has no HTTP server of its own.

They are served on the service's event loop, so a service whose loop is stuck fails its probes.
"""

import errno
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder

from parl_infra.telemetry import exposition
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

log = logging.getLogger("parl")


@asynccontextmanager
async def serving(settings: Settings, is_ready: Callable[[], bool]) -> AsyncIterator[None]:
    async def metrics(request: web.Request) -> web.Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return web.Response(body=encode(REGISTRY), headers={"Content-Type": media_type})

    async def alive(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(request: web.Request) -> web.Response:
        if is_ready():
            return await alive(request)
        return web.json_response({"error": "the service is starting or stopping"}, status=503)

    exposition.register()
    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, settings)
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: Settings) -> None:
    try:
        await web.TCPSite(runner, settings.metrics_host, settings.metrics_port).start()
    except OSError as error:
        where = f"can't serve metrics on {_address(settings.metrics_host, settings.metrics_port)}"
        if error.errno == errno.EADDRINUSE:
            advice = "the port is busy; set metrics_port to another, or to 0 for a free one"
        else:
            cause = str(error.strerror or error).rpartition(": ")[2]
            advice = f"{cause}; check metrics_host and metrics_port"
        raise ConfigError(f"{where}: {advice}") from None
    log.info("metrics are at http://%s/metrics", _address(*runner.addresses[0][:2]))


def _address(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
