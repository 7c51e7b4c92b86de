"""What every service does as it starts. The fork server imports this, and so does it only once."""

import gc
import inspect
from contextlib import suppress
from importlib import import_module
from pkgutil import walk_packages

import faust

from parl_schemas import codec

PACKAGES = ["parl_cli", "parl_executor", "parl_executor_python", "parl_executor_wasm"]
PACKAGES += ["parl_orchestrator", "parl_planner", "parl_embedded", "parl.transports"]
# Libraries import these only when first used. One that is gone only makes the tests slower.
LAZY = """
    anyio._backends._asyncio faust.transport.drivers.aiokafka httpcore2 openai.resources.chat
    typer.main uvloop
"""

for package in map(import_module, PACKAGES):
    for module in walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith(
            ("__main__", "openai_agents", "pydantic_ai")
        ):  # Those are slow.
            with suppress(ImportError):  # Such as LangChain, in the test of the oldest versions.
                import_module(module.name)
for name in LAZY.split():
    with suppress(ImportError):
        import_module(name)

faust.App("preloaded").finalize()  # It loads its parts by name. Nothing is started.
inspect.getmodule(inspect.currentframe())  # Faust does this, which resolves every module's path.
for reader in vars(codec).values():
    if isinstance(reader, codec.Reader):
        reader.adapter.rebuild()
gc.freeze()  # Else each child's first collection would copy all of these pages.
