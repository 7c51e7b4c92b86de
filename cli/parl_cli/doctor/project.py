"""Checks of what a project brings: its tools, its data folder and its model."""

import asyncio
import os
from collections.abc import Callable
from contextlib import aclosing
from itertools import chain

from parl.app import App
from parl_cli.doctor.findings import Check, Level, count, first_few
from parl_executor.calls.health import run_check
from parl_executor.kinds import open_all
from parl_executor.tool import is_callable
from parl_executor_wasm.building import project
from parl_infra.permissions import DATA_ROOT
from parl_schemas.settings import Settings


class ProjectChecks:
    def __init__(self, settings: Settings, find_app: Callable[[], App] | None) -> None:
        self.tool_names: list[str] = []  # Filled in by `tools`.
        self._settings = settings
        self._find_app = find_app
        self._app_name = settings.name

    async def tools(self, embedded: bool) -> Check:
        if self._find_app is None:
            level = Level.FAIL if embedded else Level.WARN
            yield level, "none were checked; pass --app, or go to the folder of a parl.toml"
            return
        app = await asyncio.to_thread(self._find_app)  # Its import may run an event loop.
        self._app_name = app.name
        for module in project.declared(self._settings):
            if advice := module.unbuilt() or module.stale():
                yield Level.WARN, advice
        async with open_all(app, self._settings) as kinds, app.serving():
            tools = list(chain(*kinds.values()))
            specs = [tool.spec for tool in tools if is_callable(tool)]
            self.tool_names = [spec.name for spec in specs]
            yield Level.OK, f"loaded {count(len(specs), 'tool')}"
            if unkeyed := [spec.name for spec in specs if not spec.repeatable]:
                advice = "give each an idempotency_key, if the system that it calls takes one"
                yield (
                    Level.WARN,
                    f"a crash can leave these writes UNKNOWN: {first_few(unkeyed)}; {advice}",
                )
            for check in (tool for tool in tools if tool.is_check):
                name = f"the health check {check.spec.name}"
                if cause := await run_check(check, self._settings):
                    yield Level.FAIL, f"{name} fails, so what depends on it won't run: {cause}"
                else:
                    yield Level.OK, f"{name} passes"

    async def data(self) -> Check:
        folder = (self._settings.data_dir or DATA_ROOT / self._app_name).expanduser()
        if str(folder) == ":memory:":
            yield Level.WARN, "runs are kept in memory, so a crash loses them; set data_dir"
            return
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.access(p, os.F_OK))
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            yield Level.OK, f"runs are embedded, in {folder}; PARL_KAFKA would choose a fleet"
        else:
            yield Level.FAIL, f"{nearest} is no folder that you can write to; set PARL_DATA_DIR"


async def model(settings: Settings) -> Check:
    from parl_planner.models import Models

    if settings.model is None:
        yield Level.WARN, "none is set here; a question needs PARL_MODEL, though a plan does not"
    async with aclosing(Models(settings.model_copy(update={"model_retries": 0}))) as models:
        for name in models.names:
            error = await (await models.choice(name).client()).ping()
            yield (Level.FAIL, error) if error else (Level.OK, f"{name} answers")
