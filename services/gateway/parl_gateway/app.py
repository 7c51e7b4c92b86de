"""The ASGI application: the routes, behind the guard."""

from functools import cache

from fastapi import Depends, FastAPI
from fastapi.responses import JSONResponse
from starlette.routing import Route

from parl_gateway import dashboard, errors
from parl_gateway.context import Context
from parl_gateway.guard import Guard
from parl_gateway.metrics import RequestMetrics
from parl_gateway.openapi import GUARD_ERRORS, build_document
from parl_gateway.query_check import QueryCheck
from parl_gateway.routes import agents, events, health, overview, runs, steps, submit, threads


def create_app(context: Context) -> FastAPI:
    app = FastAPI(
        title="PARL",
        openapi_url=None,  # FastAPI's own documentation pages load their scripts from outside.
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    get_document = cache(lambda: build_document(app, context.settings.authenticates))
    checks = [Depends(QueryCheck(get_document))]
    for routes in (submit, runs, events, steps, threads, agents, overview):
        app.include_router(routes.router(context), responses=GUARD_ERRORS, dependencies=checks)
    app.include_router(health.router(context))
    app.include_router(dashboard.router())
    app.router.routes += [Route(path, extra) for path, extra in context.extras.items()]

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> JSONResponse:
        return JSONResponse(get_document())

    errors.add_handlers(app)
    app.add_middleware(Guard, settings=context.settings)
    app.add_middleware(RequestMetrics)
    return app
