"""`POST /agent`: run an agent on an intent, and answer with the outcome."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError

from parl_gateway.bodies import read_json
from parl_gateway.context import Context
from parl_gateway.errors import Refusal
from parl_gateway.waiting import while_connected
from parl_schemas.base import Record
from parl_schemas.errors import explain
from parl_schemas.outcomes import Outcome

VERSION_HEADER = "x-parl-version"
KEY_HEADER = "Idempotency-Key"

_SHAPE = 'send {"intent": {...}}, with "agent": NAME if several are deployed'


class AgentRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    intent: dict[str, Any]
    agent: str | None = None


def router(context: Context) -> APIRouter:
    routes, engine, drain = APIRouter(), context.engine, context.drain

    @routes.post("/agent")
    async def run_agent(request: Request) -> Response:
        async with drain.bounded("send the request again"):
            asked = _validate(await read_json(request, context.settings.max_body_bytes))
            run = await engine.submit(
                agent=await _only_agent(context) if asked.agent is None else asked.agent,
                intent=asked.intent,
                version=_header(request, VERSION_HEADER),
                request_id=_key(request),
            )
        again = f"the run is kept, so send the request again with {KEY_HEADER}: {run.request_id}"
        async with drain.bounded(again):
            return _answer(await while_connected(request, run.result()))

    return routes


def _validate(body: Any) -> AgentRequest:
    if not isinstance(body, dict):
        raise Refusal(422, f"the body is not a JSON object; {_SHAPE}")
    if "version" in body:
        raise Refusal(422, f"a version is pinned with the header {VERSION_HEADER}, not in the body")
    try:
        return AgentRequest.model_validate(body)
    except ValidationError as error:
        raise Refusal(422, f"{explain(error)}; {_SHAPE}") from None


def _header(request: Request, name: str) -> str | None:
    value = request.headers.get(name)
    if value == "":
        raise Refusal(422, f"the header {name} is empty")
    try:
        # The server reads headers as Latin-1, but a key must name the same run in `parl show`.
        return value and value.encode("latin-1").decode()
    except UnicodeError:
        raise Refusal(422, f"the header {name} is not UTF-8 text") from None


def _key(request: Request) -> str | None:
    key = _header(request, KEY_HEADER)
    try:
        return key and Record(request_id=key).request_id
    except ValidationError:
        rule = "up to 256 characters, and no control character"
        raise Refusal(422, f"the header {KEY_HEADER} names the run, so it has {rule}") from None


async def _only_agent(context: Context) -> str:
    names = sorted(await context.engine.agents())
    if not names:  # The first may have been deployed a moment ago.
        await context.refresh()
        names = sorted(await context.engine.agents())
    if not names:
        raise Refusal(404, "no agent is deployed; see `parl build` and `parl deploy`")
    if len(names) > 1:
        raise Refusal(422, f'several agents are deployed, so give "agent": {", ".join(names)}')
    return names[0]


def _answer(outcome: Outcome) -> Response:
    """A run that failed is still an answer, so its status is 200 too."""
    body = outcome.model_dump_json(exclude={"journal", "fingerprint", "type"})
    version = outcome.agent and outcome.agent.version
    headers = {VERSION_HEADER: version} if version else None
    return Response(body, headers=headers, media_type="application/json")
