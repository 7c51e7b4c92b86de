"""The commands that look at runs and threads, replay them, and erase them."""

import asyncio
import json as jsonlib
from typing import Annotated

import typer

from parl import display
from parl.client import Client
from parl.run import Run
from parl_cli import reports
from parl_cli.commands.ask import run_and_show
from parl_cli.commands.people import NO_PROCESS, is_served
from parl_cli.location import Location
from parl_cli.options import (
    AppOption,
    DataDirOption,
    Id,
    JsonOption,
    KafkaOption,
    TenantOption,
    as_flags,
    load_app,
)
from parl_cli.output import reserve_stdout
from parl_schemas.agents import APP_VERSION
from parl_schemas.errors import ConfigError
from parl_schemas.masking import masked
from parl_schemas.outcomes import Status


def runs(
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
    status: Annotated[
        Status | None,
        typer.Option(case_sensitive=False, help="Only these. UNKNOWN: runs with a step to settle."),
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only those that call this tool.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only this thread's turns.")] = None,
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
                limit=limit,
                status=status,
                tenant=tenant,
                tool=tool,
                agent=agent,
                thread=thread,
                like=like,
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
    """Show a run: its outcome, or how it stands, and why."""
    emit = reserve_stdout() if json else None

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            run = await client.get(id, tenant=tenant)
            view, has_process = await run.status(), await is_served(client, run)
            diagnosis = None if emit else await run.diagnose(view)
        if emit:
            emit(reports.outcome_as_json(masked(view)))
            return
        display.show(view, diagnosis)
        if not has_process:
            print(NO_PROCESS)

    asyncio.run(work())


def thread(
    name: Annotated[str, typer.Argument(metavar="THREAD", help="The thread's name.")],
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest.")] = 20,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
    json: JsonOption = False,
) -> None:
    """Show a thread's turns, the oldest first."""
    emit = reserve_stdout() if json else None

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            turns = [t.masked() for t in await client.thread(name, tenant=tenant, limit=limit)]
        if emit:
            emit(jsonlib.dumps([turn.model_dump(mode="json") for turn in turns]))
        else:
            reports.show_turns(turns)

    asyncio.run(work())


def forget(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The run's request_id.")] = None,
    thread: Annotated[str | None, typer.Option(help="Its turns: all, or the one with ID.")] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    tenant: TenantOption = None,
) -> None:
    """Erase the text and values of a run or a thread. It can't be undone."""

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            await client.forget(thread=thread, request_id=id, tenant=tenant)
        print(display.safe(f"Forgot the thread {thread}." if id is None else f"Forgot run {id}."))

    asyncio.run(work())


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
