"""Refuses unknown and repeated query parameters: `?wieght=10` must not deploy at weight 100."""

from collections.abc import Callable
from typing import Any

from fastapi import Request

from parl_gateway.errors import Refusal
from parl_schemas.errors import suggest


class QueryCheck:
    """FastAPI itself ignores an unknown parameter, and all but the last value of a repeated one."""

    def __init__(self, get_document: Callable[[], dict[str, Any]]) -> None:
        """`get_document` returns the OpenAPI document, which lists each route's parameters."""
        self._get_document = get_document

    async def __call__(self, request: Request) -> None:
        for name in request.query_params:
            if name not in (known := self._names(request)):
                takes = f"; it takes {', '.join(known) or 'none'}"
                hint = suggest(name[:80], known) or takes
                raise Refusal(422, f"{name[:80]} is not a query parameter of this route{hint}")
            if len(request.query_params.getlist(name)) > 1:
                raise Refusal(422, f"the query has {name} more than once; give it one value")

    def _names(self, request: Request) -> list[str]:
        path = self._get_document()["paths"][request.scope["route"].path]
        parameters = path[request.method.lower()].get("parameters", ())
        return [one["name"] for one in parameters if one["in"] == "query"]
