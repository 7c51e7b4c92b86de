"""Listing runs, looking at one, sending it a message, and cancelling, rerunning or erasing it."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from parl_gateway.bodies import WHOLE, Body, parse_body, read_object
from parl_gateway.context import Context
from parl_gateway.errors import Refusal
from parl_gateway.openapi import BODY_ERRORS, KEY_PARAMETER, error_responses, request_body
from parl_gateway.outcome_responses import Diagnosed, diagnosis_response, outcome_response
from parl_gateway.parameters import Approver, Canceller, Forgetter, Key, Reader, RunId
from parl_gateway.routes.submit import Accepted, accepted
from parl_gateway.writes import MayUndo, Writes, check_writes, writes_around
from parl_schemas.abi import MessageName
from parl_schemas.base import RequestId, ThreadId
from parl_schemas.errors import ConfigError
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.summaries import CURSOR_PATTERN, Page

_Absent = SkipJsonSchema[None]  # A query has no null.


class RunsQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    status: Status | _Absent = None
    """UNKNOWN finds the runs that have a step to settle."""
    tool: str | _Absent = None
    """Nested calls and fallbacks count. With the status FAILED, the tool must have failed."""
    agent: str | _Absent = None
    thread: ThreadId | _Absent = None
    since: int | _Absent = None
    """The earliest start of a run, in ms since 1970."""
    until: int | _Absent = None
    depth: int | _Absent = None
    ended: bool | _Absent = None
    needs_person: bool = False
    """Approvals, questions, writes to settle, and agents whose code does not fit their run."""
    like: Annotated[str, Field(max_length=4000)] = ""
    """The runs most like this text, on one page, in place of the latest."""
    limit: int = Field(default=50, ge=1, le=200)
    cursor: Annotated[str, Field(pattern=CURSOR_PATTERN)] | _Absent = None
    """The `next` of the page before."""


class RunMessage(Body):
    name: MessageName
    """The name that the agent receives."""
    value: Any = None
    message_id: RequestId | None = None
    """A later message with the same id is ignored."""
    step: Annotated[int, WHOLE] | None = None
    """Only if this step still waits for the message."""


def router(context: Context) -> APIRouter:
    routes, engine = APIRouter(), context.engine

    @routes.get("/runs", responses=error_responses(409))
    async def list_runs(caller: Reader, query: Annotated[RunsQuery, Query()]) -> Page:
        """The tenant's runs, the latest first."""
        wanted = query.model_dump(exclude={"like", "cursor"})
        if not query.like.strip():
            return await engine.page(tenant=caller.tenant, cursor=query.cursor, **wanted)
        if query.cursor is not None:
            raise Refusal(409, "a search with like has one page, so it takes no cursor")
        try:
            return Page(runs=await engine.runs(tenant=caller.tenant, like=query.like, **wanted))
        except ConfigError as error:  # The engine's settings are at fault, not the request.
            raise Refusal(409, str(error)) from None

    @routes.get("/runs/{request_id}", response_model=Outcome)
    async def get_run(caller: Reader, id: RunId) -> Response:
        """The run's outcome, or its current state."""
        return outcome_response(await (await engine.get(id, tenant=caller.tenant)).status())

    @routes.get("/runs/{request_id}/diagnosis", response_model=Diagnosed)
    async def diagnose_run(caller: Reader, id: RunId) -> Response:
        """The run as it stands, with why it failed, waits or took so long."""
        run = await engine.get(id, tenant=caller.tenant)
        status = await run.status()
        return diagnosis_response(status, await run.diagnose(status))

    @routes.get("/runs/{request_id}/writes")
    async def list_writes(caller: Reader, id: RunId) -> Writes:
        """What is undone, and what stays, if the run fails or is cancelled."""
        run = await engine.get(id, tenant=caller.tenant)
        return await writes_around(engine, await run.status())

    @routes.post(
        "/runs/{request_id}/rerun",
        status_code=202,
        response_model=Accepted,
        responses=error_responses(409),
        openapi_extra={"parameters": [KEY_PARAMETER]},
    )
    async def rerun(caller: Approver, id: RunId, key: Key) -> Response:
        """Runs an ended run again from its first step that did not succeed."""
        run = await engine.get(id, tenant=caller.tenant)
        start = partial(engine.rerun, run, request_id=key)
        return accepted(await context.starter.start(caller.tenant, key, start))

    @routes.post(
        "/runs/{request_id}/messages",
        status_code=202,
        response_model=Accepted,
        responses=BODY_ERRORS,
        openapi_extra=request_body(RunMessage),
    )
    async def send_message(request: Request, caller: Approver, id: RunId) -> Response:
        """The run keeps the message until its agent receives it. An ended run gives 409."""
        asked = parse_body(RunMessage, await read_object(request, context.settings.max_body_bytes))
        run = await engine.get(id, tenant=caller.tenant)
        if asked.step is not None and not _takes(await run.status(), asked, asked.step):
            raise Refusal(409, f"step {asked.step} of run {id} does not wait for that message")
        await run.send(asked.name, asked.value, message_id=asked.message_id)
        return accepted(run)

    @routes.post(
        "/runs/{request_id}/cancel",
        status_code=202,
        response_model=Accepted,
        responses=BODY_ERRORS,
        openapi_extra=request_body(MayUndo, required=False),
    )
    async def cancel_run(request: Request, caller: Canceller, id: RunId) -> Response:
        """The run ends once its writes are settled and undone. An ended run stays as it is."""
        body = await read_object(request, context.settings.max_body_bytes, required=False)
        asked, run = parse_body(MayUndo, body), await engine.get(id, tenant=caller.tenant)
        await check_writes(engine, run, asked)
        await run.cancel()
        return accepted(run)

    @routes.delete("/runs/{request_id}", status_code=204, responses=error_responses(409))
    async def forget_run(caller: Forgetter, id: RunId) -> None:
        """Erases an ended run's text and values. Its request_id stays taken."""
        await engine.forget(request_id=id, tenant=caller.tenant)

    return routes


def _takes(run: Outcome, message: RunMessage, number: int) -> bool:
    """A message that the run has had may be sent again, as after a lost reply."""
    if run.agent is not None and message.message_id in (run.agent.message_ids or ()):
        return True
    step = run.steps.get(number)
    return step is not None and step.waits_for == "message" and step.args == {"name": message.name}
