"""Builds an agent or a tool that is written in Python into a WASM module.

`generic` makes the runtime once: componentize-py gives CPython as a component, which `component`,
`instructions` and `linker` join into one core module. `preinitialize` then loads the agent's
`sources` into that runtime, inside the `sandbox`, and saves the memory as the agent's module.
"""

from parl_executor_wasm.building.python.generic import runtime
from parl_executor_wasm.building.python.preinitialize import build, sdk_version

__all__ = ["build", "runtime", "sdk_version"]
