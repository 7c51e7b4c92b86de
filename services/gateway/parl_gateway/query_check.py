"""A query is read whole or refused: `?wieght=10` must not give a new version every run."""

from collections.abc import Callable
from typing import Any

from fastapi import Request

from parl_gateway.errors import Refusal
from parl_schemas.errors import suggest


class QueryCheck:
    """FastAPI passes over a parameter that it doesn't know, and all but the last of one name."""

    def __init__(self, get_document: Callable[[], dict[str, Any]]) -> None:
        """`get_document` gives the OpenAPI document."""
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
        operation = self._get_document()["paths"][request.scope["route"].path][
            request.method.lower()
        ]
        return [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
