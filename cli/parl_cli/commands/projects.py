"""`parl init`, `parl build`, `parl prepare` and `parl version`."""

import asyncio
import shlex
from importlib.metadata import version as installed
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from parl_executor_wasm.building import project
from parl_executor_wasm.building.project import Template
from parl_infra.extras import needs_extra
from parl_infra.programs.cache import cache_dir
from parl_schemas.abi import ABI_VERSION
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.settings import FILE, load_settings

_CURL = (
    "curl -X POST localhost:8080/agent -H 'Content-Type: application/json' "
    """-d '{"intent": {"city": "beijing", "action": "check_weather"}}'"""
)


def init(
    name: Annotated[Path, typer.Argument(help="A new or an empty folder, which names it.")],
    template: Annotated[
        Template, typer.Option(help="Python tools and a plan, or a WASM agent with its tools.")
    ] = Template.PYTHON,
) -> None:
    """Start a project from a template."""
    project.create(name, template)
    print(f"Created {name.resolve().name} from the {template} template. Next:\n")
    if name.resolve() != Path.cwd():
        print(f"  cd {shlex.quote(str(name))}")
    if template is Template.PYTHON:
        print("  parl exec trip.plan")
    else:
        print(f"  parl build\n  parl run --debug\n\nThen, in another terminal:\n\n  {_CURL}")


def build(
    name: Annotated[str | None, typer.Argument(help="Only this agent or tool.")] = None,
) -> None:
    """Build the project's WASM agents and tools. It fetches the toolchains that it needs."""
    modules = project.declared(load_settings())
    if not modules and not Path(FILE).exists():
        raise ConfigError(f"there is no {FILE} here; go to a project's folder, or run `parl init`")
    if name is not None:
        names = [module.name for module in modules]
        if name not in names:
            raise ConfigError(f"{FILE} has no agent or WASM tool {name}{suggest(name, names)}")
        modules = [module for module in modules if module.name == name]
        if all(module.source is None for module in modules):
            raise ConfigError(f"{modules[0].where}: it has no source to build from")
    modules = [module for module in modules if module.source is not None]
    if not modules:
        print(f"Nothing to build: no [agents.NAME] or [wasm.NAME] of {FILE} has a source.")
    for module in modules:
        size = module.build(lambda line: typer.echo(line, err=True))
        print(f"Built {module.name}: {module.path}, {_size(size)}", flush=True)


def _size(count: int) -> str:
    return f"{count / 2**20:.1f} MB" if count >= 2**20 else f"{count / 2**10:.1f} KB"


def prepare() -> None:
    """Prepare the runtime for plans in Python."""
    with needs_extra("`parl prepare`", "wasm"):
        from parl_executor_wasm import program_module
    asyncio.run(program_module.prepare(lambda line: typer.echo(line, err=True)))
    print(f"The runtime for plans in Python is ready, in {cache_dir()}.")


def version() -> None:
    """Print the versions of the runtime and the SDKs."""
    import parl_agent
    from parl_executor_wasm.building import rust

    wasmtime = installed("wasmtime") if find_spec("wasmtime") else "not installed"
    print(f"parl {installed('parl-runtime')}")
    print(f"ABI {ABI_VERSION}")
    print(f"wasmtime {wasmtime}")
    print(f"Rust SDK {rust.sdk_version()}")
    print(f"Python SDK {parl_agent.__version__}")
