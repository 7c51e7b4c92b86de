"""An app: a named set of tools."""

import asyncio
import re
from collections.abc import Callable
from typing import Any, TypeVar

from parl.briefs import Options
from parl.client import connect
from parl.interrupts import next_ctrl_c_ends_process
from parl_executor.tool import Tool
from parl_executor_python.tool import PythonTool
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.outcomes import Outcome
from parl_schemas.settings import NAME_PATTERN

F = TypeVar("F", bound=Callable[..., Any])


class App:
    def __init__(self, name: str) -> None:
        """The name is that of its data folder, and of its executors' consumer group."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise ConfigError(f"an app's name has letters, digits, _, . and -, unlike {name!r}")
        self.name = name
        self._tools: dict[str, Tool] = {}

    def tool(
        self,
        bare: None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        **profile: Any,
    ) -> Callable[[F], F]:
        """Registers a function, sync or async, and leaves it as it is.

        Its schema comes from its signature, or from `parameters`, a JSON Schema. The other
        keywords are its profile, of which `idempotent` is required.
        """
        if bare is not None:
            raise ConfigError("write @app.tool(idempotent=True), or False if it is a write")

        def register(function: F) -> F:
            known_as = name or getattr(function, "__name__", "")
            if known_as in self._tools:
                raise ConfigError(f"the app {self.name} already has a tool named {known_as}")
            self._tools[known_as] = PythonTool(function, known_as, description, parameters, profile)
            return function

        return register

    def tools(self) -> list[Tool]:
        """All of them, once the checks that span several have passed."""
        for name, tool in self._tools.items():
            undo = tool.spec.profile.undo
            if undo is None:
                continue
            if undo not in self._tools:
                hint = suggest(undo, self._tools)
                raise ConfigError(f"tool {name}: its undo, {undo}, is not a tool of this app{hint}")
            schema = self._tools[undo].spec.parameters
            given = {"args", "output"}
            fits = given <= schema["properties"].keys() or schema.get("additionalProperties")
            if not fits or not given >= set(schema.get("required", ())):
                raise ConfigError(f"tool {undo}: to undo {name} it must take args and output")
        return list(self._tools.values())

    def run(self, question: str | None = None, **keywords: Any) -> Outcome:
        """One run, for a script. Ctrl-C cancels it. In async code, use `parl.connect`.

        The keywords are those of `Client.submit`, such as `plan`, and any settings.
        """
        options = {k: v for k, v in keywords.items() if k in Options.__annotations__}
        settings = {k: v for k, v in keywords.items() if k not in options}

        async def work() -> Outcome:
            async with connect(self, **settings) as client:
                try:
                    return await client.run(question, **options)
                except asyncio.CancelledError:
                    arm()
                    raise

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise ConfigError("an event loop is running here: use `async with parl.connect(app)`")
        with next_ctrl_c_ends_process() as arm:
            return asyncio.run(work())
