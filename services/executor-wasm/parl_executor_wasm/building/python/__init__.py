"""Building an agent or a tool in Python into a WASM module.

`generic` makes the runtime once: componentize-py gives CPython as a component, and `linker` joins
its parts into one core module. `baking` then loads an agent into that runtime, inside the sandbox,
and saves the memory as the agent's own module.
"""

from parl_executor_wasm.building.python.baking import build, sdk_version
from parl_executor_wasm.building.python.generic import runtime

__all__ = ["build", "runtime", "sdk_version"]
