"""A run's outcome as a response."""

from fastapi import Request, Response
from pydantic import BaseModel

from parl_gateway.context import Context
from parl_gateway.drain import while_connected
from parl_gateway.engine import Run
from parl_gateway.parameters import KEY_HEADER, VERSION_HEADER
from parl_schemas.diagnosis import Diagnosis
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome

_INTERNAL = {"journal", "fingerprint", "type"}


class Diagnosed(BaseModel):
    run: Outcome
    diagnosis: Diagnosis


def diagnosis_response(outcome: Outcome, diagnosis: Diagnosis) -> Response:
    both = Diagnosed.model_construct(run=_with_hashes(masked(outcome)), diagnosis=diagnosis)
    return Response(both.model_dump_json(exclude={"run": _INTERNAL}), media_type="application/json")


def outcome_response(outcome: Outcome) -> Response:
    """The outcome with its secrets masked, and with the hash that approves each waiting step."""
    return _response(masked(outcome))


async def wait_for_outcome(context: Context, request: Request, run: Run) -> Response:
    """Waits for the run's outcome. The caller submitted the run, so the answer is not masked."""
    again = f"the run is kept, so send the request again with {KEY_HEADER}: {run.request_id}"
    async with context.drain.until_deadline(again):
        outcome = await while_connected(request, run.result())
    return _response(masked(outcome).model_copy(update={"answer": outcome.answer}))


def _with_hashes(outcome: Outcome) -> Outcome:
    for step in outcome.steps.values():
        if step.awaits_approval:
            step.hash = step.args_hash
    return outcome


def _response(outcome: Outcome) -> Response:
    """The HTTP status is 200 even for a run that failed."""
    body = _with_hashes(outcome).model_dump_json(exclude=_INTERNAL)
    version = outcome.agent and outcome.agent.version
    headers = {VERSION_HEADER: version} if version else None
    return Response(body, headers=headers, media_type="application/json")
