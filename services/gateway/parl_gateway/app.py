"""The ASGI application: the routes, behind the guard."""

from fastapi import FastAPI

from parl_gateway import errors
from parl_gateway.context import Context
from parl_gateway.metrics import Counted
from parl_gateway.origins import SameOrigin
from parl_gateway.routes import agents, health


def create_app(context: Context) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from outside.
    app = FastAPI(title="PARL", openapi_url=None)
    for routes in (agents, health):
        app.include_router(routes.router(context))
    errors.add_handlers(app)
    app.add_middleware(SameOrigin)
    app.add_middleware(Counted)
    return app
