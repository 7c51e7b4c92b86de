"""`POST /runs` and `POST /agent`: starting a run."""

from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from parl_gateway.bodies import WHOLE, Body, parse_body, read_object
from parl_gateway.context import Context
from parl_gateway.engine import Run
from parl_gateway.errors import Refusal
from parl_gateway.openapi import BODY_ERRORS, submit_operation
from parl_gateway.outcome_responses import wait_for_outcome
from parl_gateway.parameters import KEY_HEADER, VERSION_HEADER, CallerSpan, Key, Submitter, Version
from parl_infra.telemetry import tracing
from parl_schemas.base import ThreadId
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Message

_AGENT_SHAPE = 'send {"intent": {...}}, with "agent": NAME if several are deployed'
_RUN_SHAPE = (
    'send {"question": "..."}, {"plan": "..."}, {"code": "..."} or {"agent": NAME, "intent": {...}}'
)
_LOOK_FIRST = "look for it in GET /runs before you send the request again"


class _Common(Body):
    tools: list[str] | None = None
    """The only tools that the run may call."""
    context: dict[str, Any] | None = None
    """Values for the tools. The model never sees them."""
    thread: ThreadId | None = None
    """The conversation of which the run is the next turn."""
    interactive: bool = False
    """Somebody is there to answer, so the model may call `ask_user`."""
    model: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name of one of the planners' `[models.NAME]` tables."""
    max_tokens: Annotated[int, Field(ge=1, lt=1 << 53), WHOLE] | None = None
    """The budget of the run and its children."""


class _ForModel(_Common):
    history: list[Message] | None = None
    instructions: str | None = None


class QuestionRequest(_ForModel):
    question: str = Field(pattern=r"\S")


class PlanRequest(_ForModel):
    plan: str
    params: dict[str, Any] | None = None
    """The value of each `$name` in the plan."""
    question: str | None = None
    """If given, the model answers it from the plan's results."""


class CodeRequest(_ForModel):
    code: str
    """A plan in Python."""
    params: dict[str, Any] | None = None
    """Variables that it starts with."""
    question: str | None = None
    """If given, the model repairs the plan's errors, and answers unless it calls `finish`."""


class AgentRequest(_Common):
    intent: dict[str, Any]
    agent: str | None = None
    """Needed only when several agents are deployed."""


class Accepted(BaseModel):
    request_id: str


def router(context: Context) -> APIRouter:
    routes, engine = APIRouter(), context.engine

    async def start(
        asked: Body, tenant: str, key: str | None, version: str | None, span: str | None
    ) -> Run:
        fields: dict[str, Any] = asked.model_dump() | {"request_id": key, "tenant": tenant}
        advice = f"send the request again with {KEY_HEADER}: {key}" if key else _LOOK_FIRST
        async with context.drain.until_deadline(f"the run may have started, so {advice}"):
            if isinstance(asked, AgentRequest):
                agent = await _only_agent(context, tenant) if asked.agent is None else asked.agent
                fields |= {"agent": agent, "version": version}
            with tracing.span("submit", span, {"parl.tenant": tenant}, may_begin=True):
                submit = partial(engine.submit, **fields, traceparent=tracing.current.get())
                return await context.starter.start(tenant, key, submit)

    @routes.post(
        "/runs",
        status_code=202,
        response_model=Accepted,
        responses=BODY_ERRORS | {200: {"model": Outcome, "description": "With `wait`."}},
        openapi_extra=submit_operation(QuestionRequest | PlanRequest | CodeRequest | AgentRequest),
    )
    async def submit_run(
        request: Request,
        caller: Submitter,
        key: Key,
        version: Version,
        span: CallerSpan,
        wait: Annotated[bool, Query(description="Answer with the outcome.")] = False,
    ) -> Response:
        """Starts a run. 202 means that the run is in the log."""
        body = await _read(context, request)
        asked = parse_body(_shape_of(body), body, _RUN_SHAPE)
        run = await start(asked, caller.tenant, key, version, span)
        return await wait_for_outcome(context, request, run) if wait else accepted(run)

    @routes.post(
        "/agent",
        response_model=Outcome,
        responses=BODY_ERRORS,
        openapi_extra=submit_operation(AgentRequest),
    )
    async def run_agent(
        request: Request, caller: Submitter, key: Key, version: Version, span: CallerSpan
    ) -> Response:
        """Runs an agent on an intent, and answers with the outcome."""
        asked = parse_body(AgentRequest, await _read(context, request), _AGENT_SHAPE)
        run = await start(asked, caller.tenant, key, version, span)
        return await wait_for_outcome(context, request, run)

    return routes


def accepted(run: Run) -> Response:
    place = {"Location": f"/runs/{quote(run.request_id, safe='')}"}
    return JSONResponse({"request_id": run.request_id}, 202, place)


async def _read(context: Context, request: Request) -> dict[str, Any]:
    async with context.drain.until_deadline("send the request again"):
        body = await read_object(request, context.settings.max_body_bytes)
    if "version" in body:
        raise Refusal(422, f"a version is pinned with the header {VERSION_HEADER}, not in the body")
    return body


def _shape_of(body: dict[str, Any]) -> type[Body]:
    if "intent" in body or "agent" in body:
        return AgentRequest
    if "code" in body:
        return CodeRequest
    return PlanRequest if "plan" in body else QuestionRequest


async def _only_agent(context: Context, tenant: str) -> str:
    names = sorted(await context.engine.agents(tenant=tenant))
    if not names:  # The first agent may have been deployed a moment ago.
        await context.refresh()
        names = sorted(await context.engine.agents(tenant=tenant))
    if not names:
        raise Refusal(404, "no agent is deployed; see @app.agent, or `parl deploy`")
    if len(names) > 1:
        raise Refusal(422, f'several agents are deployed, so give "agent": {", ".join(names)}')
    return names[0]
