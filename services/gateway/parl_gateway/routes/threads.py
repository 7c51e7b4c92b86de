"""Listing a thread's turns, and erasing them."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel
from pydantic.json_schema import SkipJsonSchema

from parl_gateway.context import Context
from parl_gateway.openapi import error_responses
from parl_gateway.parameters import Forgetter, Reader, ThreadName
from parl_schemas.threads import Turn

_Text = str | SkipJsonSchema[None]  # A query has no null.


class Turns(BaseModel):
    turns: list[Turn]


def router(context: Context) -> APIRouter:
    routes, engine = APIRouter(), context.engine

    @routes.get("/threads/{thread}")
    async def list_turns(
        caller: Reader,
        thread: ThreadName,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        before: Annotated[_Text, Query(description="Only those before this request_id.")] = None,
    ) -> Turns:
        """The thread's latest turns, the oldest first."""
        found = await engine.thread(thread, tenant=caller.tenant, limit=limit, before=before)
        return Turns(turns=[turn.masked() for turn in found])

    @routes.delete("/threads/{thread}", status_code=204, responses=error_responses(409))
    async def forget_thread(
        caller: Forgetter,
        thread: ThreadName,
        request_id: Annotated[_Text, Query(description="Only this turn.")] = None,
    ) -> None:
        """Erases the thread's turns and their runs, unless one of them has not ended."""
        await engine.forget(thread=thread, request_id=request_id, tenant=caller.tenant)

    return routes
