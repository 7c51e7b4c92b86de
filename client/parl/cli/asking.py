"""`parl exec` and `parl ask`: one run, shown as it goes."""

import asyncio
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from parl.cli.options import (
    AppOption,
    DataDirOption,
    JsonOption,
    KafkaOption,
    RequestIdOption,
    TenantOption,
    load_app,
)
from parl.client import connect, is_embedded
from parl.display import as_json, watch
from parl_schemas.errors import ConfigError
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.settings import load_settings


def execute(
    plan_file: Annotated[Path, typer.Argument(help="A plan, or - for standard input.")],
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    request_id: RequestIdOption = None,
    tenant: TenantOption = None,
    json: JsonOption = False,
) -> None:
    """Run a plan. Exits with 0 only if it succeeds."""
    try:
        data = sys.stdin.buffer.read() if str(plan_file) == "-" else plan_file.read_bytes()
        plan = data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"can't read {plan_file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{plan_file} is not UTF-8 text; save it as UTF-8") from None
    request = {"plan": plan, "request_id": request_id, "tenant": tenant}
    _run(request, {"app": app, "kafka": kafka, "data_dir": data_dir}, json)


def ask(
    question: str,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    request_id: RequestIdOption = None,
    tenant: TenantOption = None,
    json: JsonOption = False,
) -> None:
    """Have the model plan and answer. Exits with 0 only if the run succeeds."""
    request = {"question": question, "request_id": request_id, "tenant": tenant}
    _run(request, {"app": app, "kafka": kafka, "data_dir": data_dir}, json)


def _run(request: dict[str, Any], given: dict[str, Any], json: bool) -> None:
    settings = load_settings(**given)
    del given["app"]

    async def work() -> Outcome:
        async with connect(app, **given) as client:
            run = await client.submit(**request)
            return await (run.result() if json else watch(run))

    # What a tool prints must not get into the JSON.
    with redirect_stdout(sys.stderr) if json else nullcontext():
        app = load_app(settings) if is_embedded(settings, given) else None
        outcome = asyncio.run(work())
    finish(outcome, json)


def finish(outcome: Outcome, json: bool) -> None:
    if json:
        print(as_json(outcome))
    raise typer.Exit(0 if outcome.status is Status.SUCCESS else 1)
