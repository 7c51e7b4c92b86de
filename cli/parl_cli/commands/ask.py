"""`parl exec` and `parl ask`: one run, shown as it goes."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from parl import display
from parl.client import Client
from parl.connecting import is_embedded, open_client
from parl.interrupts import next_ctrl_c_ends_process
from parl.run import Run
from parl_cli import reports
from parl_cli.options import (
    AppOption,
    DataDirOption,
    JsonOption,
    KafkaOption,
    RequestIdOption,
    TenantOption,
    ThreadOption,
    as_flags,
    load_app,
)
from parl_cli.output import reserve_stdout
from parl_cli.questions import ask_on_terminal
from parl_schemas.errors import ConfigError, ParlError
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.settings import load_settings

Interactive = Annotated[
    bool, typer.Option("--interactive", help="The run may ask questions, and you answer them here.")
]

_INTERRUPTED = 130  # What a shell gives for SIGINT.


def execute(
    plan_file: Annotated[Path, typer.Argument(help="A plan, a FILE.py, or - for standard input.")],
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    request_id: RequestIdOption = None,
    tenant: TenantOption = None,
    thread: ThreadOption = None,
    interactive: Interactive = False,
    json: JsonOption = False,
) -> None:
    """Run a plan. Exits with 0 only if it succeeds."""
    try:
        source = sys.stdin.buffer if str(plan_file) == "-" else plan_file.open("rb")
        with TextIOWrapper(source, encoding="utf-8-sig") as text:
            plan = text.read()
    except OSError as error:
        raise ConfigError(f"can't read {plan_file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{plan_file} is not UTF-8 text; save it as UTF-8") from None
    kind = "code" if plan_file.suffix.lower() == ".py" else "plan"
    request = {kind: plan, "request_id": request_id, "tenant": tenant, "thread": thread}
    _run(request, {"app": app, "kafka": kafka, "data_dir": data_dir}, json, interactive)


def ask(
    question: Annotated[str, typer.Argument(help="For the model that PARL_MODEL names.")],
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    request_id: RequestIdOption = None,
    tenant: TenantOption = None,
    thread: ThreadOption = None,
    interactive: Interactive = False,
    model: Annotated[str | None, typer.Option(help="The name of a [models.NAME] table.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The run's budget.")] = None,
    json: JsonOption = False,
) -> None:
    """Have the model plan and answer. Exits with 0 only if the run succeeds."""
    request: dict[str, Any] = {"question": question, "request_id": request_id, "tenant": tenant}
    request |= {"thread": thread, "model": model, "max_tokens": max_tokens}
    _run(request, {"app": app, "kafka": kafka, "data_dir": data_dir}, json, interactive)


def _run(request: dict[str, Any], given: dict[str, Any], json: bool, interactive: bool) -> None:
    settings, flags = load_settings(**given), as_flags(given)
    del given["app"]

    def connect() -> AbstractAsyncContextManager[Client]:
        return open_client(load_app(settings) if is_embedded(settings, given) else None, given)

    request["interactive"] = interactive
    run_and_show(connect, lambda client: client.submit(**request), flags, json, interactive)


async def _answer_questions(run: Run) -> None:
    async for event in run.events():
        if event.waits_for == "answer" and event.step is not None:
            await ask_on_terminal(run, event.step)


def run_and_show(
    connect: Callable[[], AbstractAsyncContextManager[Client]],
    start: Callable[[Client], Awaitable[Run]],
    flags: list[str],
    json: bool,
    interactive: bool = False,
) -> NoReturn:
    """Starts a run, shows it until it ends or Ctrl-C has cancelled it, and exits."""
    emit = reserve_stdout() if json else None
    run: Run | None = None

    async def work() -> Outcome:
        nonlocal run
        async with connect() as client:
            run = await start(client)
            try:
                if not json:
                    return await display.follow(
                        run, flags, ask_on_terminal if interactive else None
                    )
                if interactive:
                    await _answer_questions(run)
                return await run.result()
            except asyncio.CancelledError:
                arm()
                typer.echo("Cancelling the run. Ctrl-C again leaves without waiting.", err=True)
                raise

    try:
        with next_ctrl_c_ends_process() as arm:
            outcome = asyncio.run(work())
        code = 0 if outcome.status is Status.SUCCESS else 1
    except KeyboardInterrupt:
        if run is None:
            raise
        code = _INTERRUPTED
        try:
            # The client awaited the outcome as it closed, unless it could not send the cancel.
            outcome = asyncio.run(asyncio.wait_for(run.result(), 0.1))
        except (ParlError, TimeoutError):
            display.print_error(f"run {run.request_id} may not have ended; see `parl show`")
            raise typer.Exit(code) from None
    if emit is None:
        display.show_final(outcome)
    else:
        emit(reports.outcome_as_json(outcome))
        if outcome.error:
            display.print_error(outcome.error)
    raise typer.Exit(code)
