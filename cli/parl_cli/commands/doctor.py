"""`parl doctor`."""

import asyncio
import json as jsonlib

import typer

from parl import display
from parl.connecting import is_embedded
from parl_cli.options import AppOption, DataDirOption, JsonOption, KafkaOption, has_tools, load_app
from parl_cli.output import reserve_stdout
from parl_schemas.settings import load_settings


def doctor(
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    json: JsonOption = False,
) -> None:
    """Check the servers, the model and the tools. It says what to fix, and exits with 1 if a
    check fails."""
    from parl_cli.doctor import Level, examine

    emit, given = reserve_stdout(), {"kafka": kafka, "data_dir": data_dir}
    settings = load_settings(app=app, **given)
    find_app = (lambda: load_app(settings)) if has_tools(settings) else None
    findings = asyncio.run(examine(settings, is_embedded(settings, given), find_app))
    if json:
        emit(jsonlib.dumps([finding._asdict() for finding in findings]))
    else:
        for level, subject, text in findings:
            emit(f"{level:4}  {subject:8}  {display.safe(text)}")
    raise typer.Exit(any(finding.level is Level.FAIL for finding in findings))
