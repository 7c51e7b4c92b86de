"""`/healthz`, `/readyz` and `/metrics`: for probes and scrapers."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder

from parl_gateway.context import Context
from parl_gateway.openapi import error_responses


def router(context: Context) -> APIRouter:
    routes = APIRouter(responses=error_responses(403))

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @routes.get("/readyz", responses=error_responses(503))
    async def ready() -> dict[str, str]:
        """503 unless the log answers. Runs go on without Redis."""
        async with context.drain.until_deadline("it takes no more requests"):
            await context.refresh()
        return {"status": "ok"}

    @routes.get("/metrics", response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(REGISTRY), media_type=media_type)

    return routes
