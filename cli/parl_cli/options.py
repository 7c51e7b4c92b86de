"""Options that several commands share, and finding the user's app."""

import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from parl.app import App
from parl_executor.kinds import declared_kinds
from parl_schemas.errors import ConfigError, ParlError
from parl_schemas.settings import Settings

AppOption = Annotated[
    str | None, typer.Option("--app", metavar="MODULE:ATTR", help="Where the tools are.")
]
KafkaOption = Annotated[
    str | None, typer.Option("--kafka", metavar="HOST:PORT", help="Use this fleet.")
]
DataDirOption = Annotated[
    Path | None, typer.Option("--data-dir", metavar="DIR", help="Where embedded runs are kept.")
]
PortOption = Annotated[
    int | None,
    typer.Option("--port", min=0, max=65535, help="The gateway's: 8080, or 0 for a free one."),
]
TenantOption = Annotated[str | None, typer.Option("--tenant", help="The run's tenant.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
RequestIdOption = Annotated[
    str | None,
    typer.Option("--request-id", help="Names the run. Given again, it attaches to that run."),
]

ThreadOption = Annotated[
    str | None, typer.Option("--thread", help="The conversation that the run is a turn of.")
]
Id = Annotated[str, typer.Argument(metavar="ID", help="The run's request_id.")]
Number = Annotated[int, typer.Argument(metavar="STEP", help="The step's number in the plan.")]


def as_flags(given: dict[str, Any]) -> list[str]:
    """The flags that would point another command at the same runs."""
    return [f"--{key.replace('_', '-')}={value}" for key, value in given.items() if value]


def has_tools(settings: Settings) -> bool:
    return settings.app is not None or bool(declared_kinds(settings) or settings.agents)


def load_app(settings: Settings) -> App:
    """Imports `module:attr` or `file.py:attr` from the current folder. `attr` defaults to `app`.

    The tools and agents of parl.toml need no Python app, so they get an empty app.
    """
    if settings.app is None:
        if has_tools(settings):
            return App(settings.name)
        raise ConfigError("say where the tools are: --app module:attr, or in parl.toml")
    name, _, attr = settings.app.partition(":")
    folder = Path.cwd()
    if name.endswith(".py"):
        folder, name = Path(name).absolute().parent, Path(name).stem
    sys.path.insert(0, str(folder))
    try:
        app = getattr(import_module(name), attr or "app", None)
    except ParlError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}{_line_of(error)}"
        raise ConfigError(f"can't import {name}: {cause}") from error
    if not isinstance(app, App):
        raise ConfigError(f"{name} has no parl.App named {attr or 'app'}")
    return app


def _line_of(error: Exception) -> str:
    """The innermost top-level line that was running, which stands in for a traceback."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
