"""pydantic-ai's own suite for durable engines, on the embedded engine.

To recover a run, a new engine is given the run's log up to some result, as a kill would leave it.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import parl
from parl.integrations.pydantic_ai import Durability
from parl_infra.sqlite.database import FILE


class Unchanged(AbstractCapability):
    """It does nothing, so that `add_agent` adds the real capability, as it does for a user."""

    engine_spec = Durability.engine_spec


class Engine:
    name = "PARL"

    def __init__(self, folder, durability):
        self._folder, self._runs, self.durability = folder, {}, durability

    async def run(self, agent, prompt):
        app = parl.App("suite")
        app.add_agent(agent, name="agent")
        return await self._finish(app, prompt, Path(mkdtemp(dir=self._folder)))

    async def recover(self, run, *, after=None):
        app, prompt, first = self._runs[run.id]
        folder = Path(mkdtemp(dir=self._folder))
        with (
            closing(sqlite3.connect(first / FILE)) as old,
            closing(sqlite3.connect(folder / FILE)) as db,
        ):
            old.backup(db)
            log = [(id, json.loads(data)) for id, data in db.execute("SELECT id, record FROM log")]
            results = [id for id, record in log if record["type"] == "result"]
            db.execute("DELETE FROM log WHERE id > ?", [results[(after or len(results)) - 1]])
            db.execute("UPDATE runs SET ended_at = NULL, outcome = NULL")
            db.execute("DELETE FROM store")  # The ledger would remember the writes past the cut.
            db.commit()
        recovered = await self._finish(app, prompt, folder)
        assert self.was_replayed
        return recovered

    async def _finish(self, app, prompt, folder):
        async with parl.connect(app, data_dir=folder) as client:
            run = await client.submit(agent="agent", intent={"prompt": prompt}, request_id="r")
            self.was_replayed = any([event.restored async for event in run.events()])
            outcome = await run.result()
        self._runs[str(folder)] = (app, prompt, folder)
        steps = [(step.status == "SUCCESS", step.tool) for step in outcome.steps.values()]
        units, failed = ([tool for ok, tool in steps if ok is side] for side in (True, False))
        output = outcome.answer if outcome.status == "SUCCESS" else RuntimeError(outcome.error)
        return EngineRun(str(folder), output, units, failed=failed)


class TestParl(DurableEngineSuite):
    """`support` lists no cell, so each must be `supported`."""

    @pytest.fixture(params=[Durability, Unchanged])
    def engine(self, request, tmp_path, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine(tmp_path, request.param)
