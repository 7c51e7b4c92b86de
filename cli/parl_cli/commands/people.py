"""The commands with which a person acts on a run, from any process."""

import asyncio
import getpass
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from parl import display
from parl.client import Client
from parl.decisions import question_of, waiting_step
from parl.run import Run, only_waits
from parl_cli.location import Location
from parl_cli.options import (
    AppOption,
    DataDirOption,
    Id,
    KafkaOption,
    Number,
    TenantOption,
    has_tools,
)
from parl_cli.questions import typed_answer
from parl_infra.tasks import now_ms
from parl_schemas.base import run_key
from parl_schemas.built_ins import SLEEP
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome
from parl_schemas.shapes import read_json

By = Annotated[str | None, typer.Option(help="Your name, for the outcome. Defaults to your login.")]

_SOON_MS = 5000
NO_PROCESS = "No process has this run. It goes on under `parl run`, or when resubmitted."


def _act(
    location: Location, id: str, tenant: str | None, action: Callable[[Run], Awaitable[str]]
) -> None:
    """Applies the action to a run. If the run's process has died, this one takes the run over."""

    async def work() -> None:
        async with location.client() as client:
            run = await client.get(id, tenant=tenant)
            print(await action(run))
            if await is_served(client, run):
                return
        if not has_tools(location.settings):
            print(NO_PROCESS)
            return
        async with location.client(with_tools=True) as client:
            display.show(await _until_ended_or_waiting(await client.get(id, tenant=tenant)))

    asyncio.run(work())


async def is_served(client: Client, run: Run) -> bool:
    from parl.transports.embedded import EmbeddedTransport  # Slow, and few commands need it.

    engine, key = client.transport, run_key(run.tenant, run.request_id)
    return not isinstance(engine, EmbeddedTransport) or await engine.is_served(key)


async def _until_ended_or_waiting(run: Run) -> Outcome:
    """Polls until the run has ended, or has nothing to do but wait."""
    while True:
        view = await run.status()
        is_busy = view.agent is not None and view.agent.is_busy
        is_idle = not is_busy and (only_waits(view) or _sleeps_for_long(view))
        if view.ended_at is not None or is_idle:
            return view
        await asyncio.sleep(0.05)


def _sleeps_for_long(view: Outcome) -> bool:
    open_steps = [step for step in view.steps.values() if step.ended_at is None]
    return bool(open_steps) and all(
        step.tool == SLEEP
        and (step.planned_at or 0) + (step.args or {})["ms"] > now_ms() + _SOON_MS
        for step in open_steps
    )


def _json(what: str, text: str) -> Any:
    try:
        return read_json(text)
    except ValueError as error:
        raise ConfigError(f"{what} is not JSON ({error}); put text in double quotes") from None


def _login() -> str | None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return None


def approve(
    id: Id,
    step: Number,
    args_hash: Annotated[
        str | None, typer.Option(help="Only if its arguments are those that `parl show` gave it.")
    ] = None,
    args: Annotated[
        str | None, typer.Option(metavar="JSON", help="The arguments to change, as an object.")
    ] = None,
    by: By = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Approve a step that waits."""
    changes = None if args is None else _json("--args", args)

    async def action(run: Run) -> str:
        view = await run.status()
        await run.approve(step, args_hash=args_hash, args=changes, by=by or _login())
        call = display.call_text(masked(view).steps.get(step))
        return f"Approved step {step}{', with changes to' if changes else ''}: {call}"

    _act(Location(app, kafka, data_dir), id, tenant, action)


def deny(
    id: Id,
    step: Number,
    reason: Annotated[str | None, typer.Option(help="Goes into the step's error.")] = None,
    by: By = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Deny a step that waits. It fails, and that may fail the run and undo its writes."""

    async def action(run: Run) -> str:
        await run.deny(step, reason, by=by or _login())
        return f"Denied step {step}."

    _act(Location(app, kafka, data_dir), id, tenant, action)


def respond(
    id: Id,
    step: Number,
    answer: Annotated[str, typer.Argument(help="Text, or JSON if the question wants no text.")],
    item: Annotated[int | None, typer.Option(help="Which item of a `for`, from 0.")] = None,
    by: By = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Answer a step that asks a question."""

    async def action(run: Run) -> str:
        call = question_of(waiting_step(await run.status(), step, "answer"), step, item)
        await run.respond(step, typed_answer(call.args or {}, answer), item=item, by=by or _login())
        return f"Answered step {step}."

    _act(Location(app, kafka, data_dir), id, tenant, action)


def send(
    id: Id,
    name: Annotated[str, typer.Argument(help="The name that the agent receives.")],
    value: Annotated[str, typer.Argument(help="The message, as JSON.")] = "null",
    message_id: Annotated[str | None, typer.Option(help="Sent again, it counts once.")] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Send a message to a run's agent. It is kept until the agent receives it."""
    message = _json("the value", value)

    async def action(run: Run) -> str:
        await run.send(name, message, message_id=message_id)
        return f"Sent {display.safe(name)} to run {id}."

    _act(Location(app, kafka, data_dir), id, tenant, action)


def cancel(
    id: Id,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Cancel a run, and undo its transactional steps."""

    async def action(run: Run) -> str:
        view = await run.status()
        if view.ended_at is not None:
            raise Conflict(f"run {id} has already ended {view.status}")
        await run.cancel()
        return f"Asked run {id} to stop."

    _act(Location(app, kafka, data_dir), id, tenant, action)


def settle(
    id: Id,
    step: Number,
    applied: Annotated[bool, typer.Option("--applied/--not-applied", help="What you found.")],
    output: Annotated[
        str | None, typer.Option(help="Its result, as JSON, if it was applied.")
    ] = None,
    item: Annotated[int | None, typer.Option(help="Which item of a `for`, from 0.")] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="STEP counts the superseded calls, from 0.")
    ] = False,
    note: Annotated[str, typer.Option(help="Kept with the step.")] = "",
    by: By = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Record whether a write in doubt happened. Check the system that it calls first.

    If it is the write's undo that is in doubt, --applied says that the write still stands.
    """
    found: dict[str, Any] = {"item": item, "note": note, "by": by or _login()}
    if output is not None:
        found["output"] = _json("--output", output)

    async def action(run: Run) -> str:
        is_live = (await run.status()).ended_at is None
        await run.settle(step, applied=applied, superseded=superseded, **found)
        if is_live:
            return f"Settled step {step}."
        return f"Settled step {step}. `parl replay ID --from-step STEP` runs the rest of the plan."

    _act(Location(app, kafka, data_dir), id, tenant, action)
