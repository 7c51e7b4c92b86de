"""Options that several commands share, and finding the user's app."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from parl.app import App
from parl_schemas.errors import ConfigError, ParlError
from parl_schemas.settings import Settings

AppOption = Annotated[
    str | None, typer.Option("--app", metavar="MODULE:ATTR", help="Where the tools are.")
]
KafkaOption = Annotated[
    str | None, typer.Option("--kafka", metavar="HOST:PORT", help="Use this fleet.")
]
DataDirOption = Annotated[
    Path | None, typer.Option("--data-dir", help="Run embedded, and keep runs here.")
]
TenantOption = Annotated[str | None, typer.Option("--tenant", help="The run's tenant.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
RequestIdOption = Annotated[
    str | None,
    typer.Option("--request-id", help="Names the run. Given again, it attaches to that run."),
]


def load_app(settings: Settings) -> App:
    """`module:attr` or `file.py:attr`, from the current folder. `attr` defaults to `app`."""
    if settings.app is None:
        raise ConfigError("say where the tools are: --app module:attr, or app in parl.toml")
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
        raise ConfigError(f"can't import {name}: {type(error).__name__}: {error}") from error
    if not isinstance(app, App):
        raise ConfigError(f"{name} has no parl.App named {attr or 'app'}")
    return app
