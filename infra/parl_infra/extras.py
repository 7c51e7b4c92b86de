"""Optional dependencies. A feature imports its libraries inside `needs_extra`.

The extras themselves are declared in pyproject.toml, and a test keeps `EXTRAS` in step with them.
"""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from parl_schemas.errors import ConfigError

_KAFKA = ("aiokafka", "redis", "zstandard")
_HTTP = ("aiohttp", "yaml")
_WASM = ("componentize_py", "prometheus_client", "wasmtime", "zstandard")
_SERVER = (*_KAFKA, *_HTTP, "fastapi", "faust", "jwt", "prometheus_client", "uvicorn", "uvloop")

# The top-level modules that each extra installs.
EXTRAS = {
    "http": _HTTP,
    "kafka": _KAFKA,
    "langchain": ("langchain", "langgraph"),
    "mcp": ("mcp",),
    "openai-agents": ("agents",),
    "operator": (*_SERVER, *_WASM, "kopf", "kubernetes"),
    "pydantic-ai": ("pydantic_ai",),
    "s3": ("obstore",),
    "server": _SERVER,
    "similar": ("apsw", "sqlite_vec"),
    "tracing": ("opentelemetry",),
    "wasm": _WASM,
}

# An app uses one of these at most, and brings its own version. So `all` leaves them out.
FRAMEWORKS = ("langchain", "openai-agents", "pydantic-ai")


@contextmanager
def needs_extra(feature: str, *extras: str) -> Iterator[None]:
    """Raises a ConfigError, with the install command, if any of the extras is missing.

    The check comes first, so that a feature can't start and then lack a library that it imports
    later. An ImportError in the block, as from a library that is too old, gives the same advice.
    """
    if missing := [extra for extra in extras if not all(map(_is_installed, EXTRAS[extra]))]:
        raise ConfigError(_advice(feature, missing))
    try:
        yield
    except ImportError as error:
        if not extras:
            raise
        raise ConfigError(_advice(f"{feature} ({error})", list(extras))) from error


def _is_installed(module: str) -> bool:
    # Once imported, Faust replaces its own module with one that makes `find_spec` raise.
    return module in sys.modules or find_spec(module) is not None


def _advice(feature: str, extras: list[str]) -> str:
    # The command names this interpreter, where PARL is installed already. Another environment's
    # pip would look for `parl-runtime` in a package index.
    if _is_installed("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    command = shlex.join([*installer, f"parl-runtime[{','.join(extras)}]"])
    noun = "extra" if len(extras) == 1 else "extras"
    return f"{feature} needs the {noun} {' and '.join(extras)}; run: {command}"
