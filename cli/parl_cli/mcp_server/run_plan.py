"""The tool `run_plan`: its description for a model, and its implementation."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from mcp import types
from pydantic import BaseModel, ConfigDict, Field

from parl.client import Client
from parl.request_options import one_plan
from parl.run import only_waits
from parl_cli.mcp_server import list_tools
from parl_cli.mcp_server.elicitation import open_questions
from parl_gateway.engine import Run
from parl_gateway.run_starter import RunStarter
from parl_gateway.tokens import READ, SUBMIT, Caller
from parl_infra.tasks import Tasks, first_of
from parl_planner.prompts import LANGUAGE
from parl_planner.toolset import Toolset
from parl_schemas.errors import ConfigError, ParlError
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status

NAME = "run_plan"

_VERBS = {"approval": "approve or deny", "answer": "answer", "settlement": "settle"}
_WAIT_S = 50  # Many clients give up on a call after a minute.
_POLL_S = 0.25  # For a run that has a waiting step while other steps still run.


@dataclass(slots=True)
class Progress:
    send: Callable[[float, float | None, str], Awaitable[None]]
    told: int = 0  # How many of the run's events this call has gone through.


class User(NamedTuple):
    """The person at the MCP client."""

    can_answer: bool
    elicit: Callable[[types.ElicitRequestFormParams], Awaitable[types.ElicitResult]] | None
    """Since the protocol of 2026, there is none: a call returns its forms, and is made again."""
    answers: Mapping[str, Any]
    """In such a repeated call."""
    request_id: str | None
    """Of the run that asked for those answers."""


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    plan: str | None = None
    """The numbered calls. Leave it out to fetch the run that request_id names."""
    code: str | None = None
    """In place of plan: a Python program that calls the tools as plain functions."""
    request_id: str | None = None
    """With a plan, it names the run, so that sending it again repeats no call."""
    wait_s: float | None = Field(default=None, ge=0, le=3600)
    """Seconds to wait for the end, through any approval. By default, 50 or until an approval."""


def describe(tools: Toolset) -> str:
    return (
        "Runs a plan of tool calls, in parallel where it can. Put all the calls that a task needs "
        "in one plan, one numbered call a line:\n"
        '1. tool(name="text")\n2. other(id=$1.id)\n3. finish({"found": $2})\n'
        f"{LANGUAGE}\n"
        "The value of finish() comes back as the answer; without it, the last call's result does.\n"
        "To filter, sum or pick, send code instead of plan: plain Python that calls the tools as "
        "functions, and ends with finish(value). Independent reads still run in parallel.\n"
        "If the status is WAITING or RUNNING, do not send the plan again: call with its "
        "request_id alone.\n\n"
        # Ahead of the list, since some clients keep only the first 2,048 characters.
        f"Tools ({len(tools.specs)} in all; if this list is cut short, call {list_tools.NAME}):\n"
        f"{tools.listing}"
    )


class RunPlan:
    def __init__(self, client: Client, starter: RunStarter) -> None:
        self._client = client
        self._starter = starter
        self._cancelling = Tasks(lambda error: None)  # A cancel fails only if the engine is gone.

    async def close(self) -> None:
        await self._cancelling.wait(5)

    async def call(
        self, arguments: Arguments, caller: Caller, progress: Progress, user: User
    ) -> dict[str, Any] | types.InputRequiredResult:
        sent: list[Run] = []
        run = None
        try:
            run = await self._submit_or_get(arguments, caller, user, sent.append)
            problems = await _take_answers(run, user.answers, caller) if user.can_answer else {}
            while problems is not None or arguments.wait_s is not None:
                asks = user.can_answer and problems is not None
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        _WAIT_S if arguments.wait_s is None else arguments.wait_s
                    ):
                        await _follow(run, progress, arguments.wait_s is not None, asks)
                if not (asks and (questions := open_questions(await run.status()))):
                    break
                forms = {one.key: one.form((problems or {}).get(one.key)) for one in questions}
                if user.elicit is None:
                    asked: Any = {key: types.ElicitRequest(params=f) for key, f in forms.items()}
                    return types.InputRequiredResult(
                        input_requests=asked, request_state=run.request_id
                    )
                key = questions[0].key
                problems = await _take_answers(run, {key: await user.elicit(forms[key])}, caller)
        except asyncio.CancelledError:
            if arguments.request_id is None:  # With no id, the caller can never fetch this run.
                for orphan in sent if run is None else [run]:
                    self._cancelling.spawn(orphan.cancel())
            raise
        return _report(masked(view := await run.status()), view.printed)

    async def _submit_or_get(
        self, arguments: Arguments, caller: Caller, user: User, sending: Callable[[Run], None]
    ) -> Run:
        kind, plan = one_plan(arguments.plan, arguments.code)
        if (scope := READ if plan is None else SUBMIT) not in caller.scopes:
            raise ParlError(f"the token lacks the scope {scope}")
        id, tenant = user.request_id or arguments.request_id, caller.tenant
        if plan is not None and user.request_id is None:
            submit = self._client._submit_for_model
            start = partial(submit, kind, plan, id, tenant, user.can_answer, sending)
            return await self._starter.start(tenant, id, start)
        if id is None:
            raise ConfigError("give a plan to run, or the request_id of a run to fetch")
        return await self._client.get(id, tenant=tenant)


async def _take_answers(
    run: Run, answers: Mapping[str, Any], caller: Caller
) -> dict[str, str | None] | None:
    """What is wrong with each answer. None if the user closed a form, and is to be left alone."""
    problems = {}
    for question in open_questions(await run.status()) if answers else ():
        if isinstance(result := answers.get(question.key), types.ElicitResult):
            problems[question.key] = await question.answer(run, result, caller.subject)
    is_closed = any(getattr(result, "action", None) == "cancel" for result in answers.values())
    return None if is_closed else problems


async def _follow(run: Run, progress: Progress, to_the_end: bool, asks: bool) -> None:
    """Reports progress until the run ends, or has a question and `asks`, or, unless `to_the_end`,
    only waits for a person."""
    step_waits = asyncio.Event()

    async def report_progress() -> None:
        async for event in run.events(progress.told):
            progress.told = event.seq + 1
            if event.kind == "step":
                text = f"step {event.step} {event.tool} {event.status}"
                await progress.send(progress.told, None, text)
                if event.status is Status.WAITING:
                    step_waits.set()

    async def until_waiting() -> None:
        if not progress.told:
            await step_waits.wait()
        while True:
            view = await run.status()
            if (asks and open_questions(view)) or (not to_the_end and only_waits(view)):
                return
            await asyncio.sleep(_POLL_S)

    await first_of(until_waiting(), report_progress())


def _report(view: Outcome, printed: str) -> dict[str, Any]:
    report: dict[str, Any] = {"request_id": view.request_id, "status": view.status}
    if view.status is Status.SUCCESS:
        report["answer"] = view.answer
    elif view.error:
        report["error"] = view.error
    if printed:
        report["printed"] = printed
    report["steps"] = []
    for number, step in view.steps.items():
        shown: dict[str, Any] = {"step": number, "tool": step.tool, "status": step.status}
        if step.line is not None:
            shown["line"] = step.line
        if step.status is Status.WAITING:
            shown["waits_for"] = step.waits_for
            shown["args"] = [item.args for item in step.items] or step.args
        elif step.status is Status.SUCCESS and view.status is not Status.SUCCESS:
            shown["output"] = step.output
        report["steps"].append(shown | ({"error": step.error} if step.error else {}))
    if advice := _advice(view):
        report["next"] = advice
    return report


def _advice(view: Outcome) -> str | None:
    fetch = f"call {NAME} with this request_id and no plan"
    if view.status is Status.WAITING:
        wanted = {call.waits_for for step in view.steps.values() for call in (step, *step.calls)}
        what = " and ".join(verb for kind, verb in _VERBS.items() if kind in wanted) or "look at"
        return f"A person must {what} the waiting step. Tell the user; then {fetch}."
    if view.status is Status.RUNNING:
        return f"It is still running. To wait for it, {fetch}."
    if any(c.status is Status.UNKNOWN for step in view.steps.values() for c in step.calls):
        return "An UNKNOWN step may have happened. Do not call it again: a person must check."
    return None
