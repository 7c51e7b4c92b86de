"""A person's decisions on a step."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field

from parl_gateway.bodies import WHOLE, Body, parse_body, read_object
from parl_gateway.context import Context
from parl_gateway.engine import Run
from parl_gateway.errors import Refusal
from parl_gateway.openapi import BODY_ERRORS, request_body
from parl_gateway.outcome_responses import outcome_response
from parl_gateway.parameters import Approver, Responder, RunId
from parl_gateway.routes.submit import Accepted, accepted
from parl_gateway.writes import MayUndo, check_writes
from parl_schemas.outcomes import Outcome

Number = Annotated[int, Path(ge=0, description="The step's number in the plan.")]


class Shown(Body):
    """A repaired plan can give a step's number to another call."""

    tool: str | None = None
    """Only if the step still has this tool."""
    call_id: str | None = None
    """Only if the step still waits with this call, for an answer or a settlement."""


class Approval(Shown):
    args_hash: Annotated[str, Field(min_length=1)] | None = None
    """The step's `hash`, as it was shown. Without it, the step's current arguments are approved."""
    args: dict[str, Any] | list[dict[str, Any]] | None = None
    """The arguments to change. For a `for`: in every item, or as a list with an object for each."""


class Answer(Shown):
    value: Any
    item: Annotated[int, WHOLE] | None = None
    """The item to answer, in a `for`."""


class Denial(Shown, MayUndo):
    reason: str | None = None
    args_hash: Annotated[str, Field(min_length=1)] | None = None
    """As for an approval."""


class Settlement(Shown):
    applied: bool
    """Whether the write took place or, if its undo is in doubt, whether the write still stands."""
    output: Any = None
    """Required if it took place and another step takes its result."""
    attempts: Annotated[int, WHOLE] | None = None
    """The call's `attempts`, as it was shown. A later attempt is then not settled by this."""
    item: Annotated[int, WHOLE] | None = None
    """The item to settle, in a `for`."""
    superseded: bool = False
    """The step's number is an index into the outcome's `superseded`."""
    note: str = ""


def router(context: Context) -> APIRouter:
    routes = APIRouter(prefix="/runs/{request_id}/steps/{step}", responses=BODY_ERRORS)
    engine, limit = context.engine, context.settings.max_body_bytes
    decision = partial(routes.post, status_code=202, response_model=Accepted)

    @decision("/approve", openapi_extra=request_body(Approval, required=False))
    async def approve_step(request: Request, caller: Approver, id: RunId, step: Number) -> Response:
        """Lets a waiting step run."""
        asked = parse_body(Approval, await read_object(request, limit, required=False))
        run = await engine.get(id, tenant=caller.tenant)
        await _check_shown(run, step, asked)
        await run.approve(step, args_hash=asked.args_hash, args=asked.args, by=caller.subject)
        return accepted(run)

    @decision("/deny", openapi_extra=request_body(Denial, required=False))
    async def deny_step(request: Request, caller: Approver, id: RunId, step: Number) -> Response:
        """A step that waits for approval or an answer fails."""
        asked = parse_body(Denial, await read_object(request, limit, required=False))
        run = await engine.get(id, tenant=caller.tenant)
        view = await _check_shown(run, step, asked)
        await check_writes(engine, run, asked, view)
        await run.deny(step, asked.reason, args_hash=asked.args_hash, by=caller.subject)
        return accepted(run)

    @decision("/respond", openapi_extra=request_body(Answer))
    async def respond_to_step(
        request: Request, caller: Responder, id: RunId, step: Number
    ) -> Response:
        """Answers an `ask_user` step. A value that does not fit the question gives 422."""
        asked = parse_body(Answer, await read_object(request, limit))
        run = await engine.get(id, tenant=caller.tenant)
        await _check_shown(run, step, asked)
        await run.respond(step, asked.value, item=asked.item, by=caller.subject)
        return accepted(run)

    @routes.post("/settle", response_model=Outcome, openapi_extra=request_body(Settlement))
    async def settle_step(request: Request, caller: Approver, id: RunId, step: Number) -> Response:
        """Records what a person found out about a write in doubt."""
        asked = parse_body(Settlement, await read_object(request, limit))
        run = await engine.get(id, tenant=caller.tenant)
        await _check_shown(run, step, asked, asked.superseded)
        left_out = {"output"} - asked.model_fields_set
        found = asked.model_dump(exclude={*left_out, *Shown.model_fields})
        return outcome_response(await run.settle(step, **found, by=caller.subject))

    return routes


async def _check_shown(
    run: Run, number: int, shown: Shown, superseded: bool = False
) -> Outcome | None:
    """Gives the run's status, if there was anything to check against it."""
    if shown.tool is None and shown.call_id is None:
        return None
    view = await run.status()
    step = (dict(enumerate(view.superseded)) if superseded else view.steps).get(number)
    name = f"step {number} of run {run.request_id}"
    if step is None or shown.tool not in (None, step.tool):
        raise Refusal(409, f"{name} is no longer the one that was shown; look at it again")
    if shown.call_id not in (None, *(call.call_id for call in step.calls)):
        raise Refusal(409, f"{name} is not waiting with the call that was shown; look at it again")
    return view
