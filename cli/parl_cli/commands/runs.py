"""The commands that look at runs and act on them, from any process."""

import asyncio
import json as jsonlib
from collections.abc import Awaitable, Callable
from typing import Annotated

import typer

from parl import display
from parl.client import Client
from parl.run import Run, only_waits
from parl_cli import reports
from parl_cli.commands.ask import run_and_show
from parl_cli.location import Location
from parl_cli.options import (
    AppOption,
    DataDirOption,
    JsonOption,
    KafkaOption,
    TenantOption,
    as_flags,
    has_tools,
    load_app,
)
from parl_cli.output import reserve_stdout
from parl_schemas.agents import APP_VERSION
from parl_schemas.base import run_key
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.shapes import read_json

Id = Annotated[str, typer.Argument(metavar="ID", help="The run's request_id.")]
Number = Annotated[int, typer.Argument(metavar="STEP", help="The step's number in the plan.")]

_NO_PROCESS = "No process has this run. It goes on under `parl run`, or when resubmitted."


def _act(
    location: Location, id: str, tenant: str | None, action: Callable[[Run], Awaitable[str]]
) -> None:
    """Applies the action to a run. If the run's process has died, this one takes the run over."""

    async def work() -> None:
        async with location.client() as client:
            run = await client.get(id, tenant=tenant)
            print(await action(run))
            if await _has_process(client, run):
                return
        if not has_tools(location.settings):
            print(_NO_PROCESS)
            return
        async with location.client(with_tools=True) as client:
            display.show(await _until_ended_or_waiting(await client.get(id, tenant=tenant)))

    asyncio.run(work())


async def _has_process(client: Client, run: Run) -> bool:
    from parl.transports.embedded import EmbeddedTransport  # Slow, and few commands need it.

    engine, key = client.transport, run_key(run.tenant, run.request_id)
    return not isinstance(engine, EmbeddedTransport) or await engine.is_served(key)


async def _until_ended_or_waiting(run: Run) -> Outcome:
    """Polls until the run has ended, or has nothing to do but wait."""
    while True:
        view = await run.status()
        if view.ended_at is not None or only_waits(view):
            return view
        await asyncio.sleep(0.05)


def runs(
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
    status: Annotated[
        Status | None,
        typer.Option(case_sensitive=False, help="Only these. UNKNOWN: runs with a step to settle."),
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only those that call this tool.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The nearest to this, not the latest.")
    ] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
    json: JsonOption = False,
) -> None:
    """List the latest runs."""
    emit = reserve_stdout() if json else None

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            found = await client.runs(
                limit=limit, status=status, tenant=tenant, tool=tool, agent=agent, like=like
            )
        if emit:
            emit(jsonlib.dumps([summary.model_dump(mode="json") for summary in found]))
        else:
            reports.show_runs(found)

    asyncio.run(work())


def show(
    id: Id,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
    json: JsonOption = False,
) -> None:
    """Show a run: its outcome, or how it stands."""
    emit = reserve_stdout() if json else None

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            run = await client.get(id, tenant=tenant)
            view, has_process = await run.status(), await _has_process(client, run)
        if emit:
            emit(reports.outcome_as_json(masked(view)))
            return
        display.show(view)
        if not has_process:
            print(_NO_PROCESS)

    asyncio.run(work())


def approve(
    id: Id,
    step: Number,
    args_hash: Annotated[
        str | None, typer.Option(help="Only if its arguments are those that `parl show` gave it.")
    ] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Approve a step that waits."""

    async def action(run: Run) -> str:
        view = await run.status()
        await run.approve(step, args_hash=args_hash)
        return f"Approved step {step}: {display.call_text(masked(view).steps.get(step))}"

    _act(Location(app, kafka, data_dir), id, tenant, action)


def deny(
    id: Id,
    step: Number,
    reason: Annotated[str | None, typer.Option(help="Goes into the step's error.")] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Deny a step that waits. It fails, and the rest of the plan goes on."""

    async def action(run: Run) -> str:
        await run.deny(step, reason)
        return f"Denied step {step}."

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
    try:
        message = read_json(value)
    except ValueError as error:
        raise ConfigError(f"the value is not JSON ({error}); put text in double quotes") from None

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
    output: Annotated[str, typer.Option(help="Its result, as JSON, if it was applied.")] = "null",
    item: Annotated[int | None, typer.Option(help="Which item of a `for`, from 0.")] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="STEP counts the superseded calls, from 0.")
    ] = False,
    note: Annotated[str, typer.Option(help="Kept with the step.")] = "",
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Record whether an UNKNOWN step happened. Check the system that it calls first."""
    try:
        value = jsonlib.loads(output)
    except ValueError as error:
        raise ConfigError(f"--output is not JSON: {error}") from None

    async def action(run: Run) -> str:
        await run.settle(
            step, applied=applied, output=value, item=item, superseded=superseded, note=note
        )
        return f"Settled step {step}. `parl replay ID --from-step STEP` runs the rest of the plan."

    _act(Location(app, kafka, data_dir), id, tenant, action)


def replay(
    id: Id,
    from_step: Annotated[
        int | None,
        typer.Option(
            metavar="STEP", help="Start a new run that reuses the results before this step."
        ),
    ] = None,
    request_id: Annotated[str | None, typer.Option(help="Names the new run.")] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
    json: JsonOption = False,
) -> None:
    """Show what happened in a run and why, from its log. It calls no tool without --from-step.

    With --app, it also checks that an agent's code fits the run, and exits with 1 if not.
    """
    if from_step is not None:
        step = from_step

        async def rerun(client: Client) -> Run:
            old = await client.get(id, tenant=tenant)
            return await client.rerun(old, from_step=step, request_id=request_id)

        flags = as_flags({"app": app, "kafka": kafka, "data_dir": data_dir})
        run_and_show(
            lambda: Location(app, kafka, data_dir).client(with_tools=True), rerun, flags, json
        )
    if request_id is not None:
        raise ConfigError("--request-id names the new run of --from-step, so it needs that too")
    emit = reserve_stdout() if json else None

    location = Location(app, kafka, data_dir)

    async def work() -> bool:
        async with location.client() as client:
            run = await client.get(id, tenant=tenant)
            replayed, agent, check = await run.replay(), (await run.status()).agent, None
            if location.settings.app and agent is not None and agent.version == APP_VERSION:
                check = await run.check(await asyncio.to_thread(load_app, location.settings))
        if check is None:
            replayed.catalog()  # Raises if the log no longer has the run's start.
        if emit:
            emit(reports.replay_as_json(replayed, check))
        else:
            reports.show_replay(replayed, check)
        return check is None or check.fits is not False

    if not asyncio.run(work()):
        raise typer.Exit(1)
