"""Every process dies while agents are in flight, and after a newer version was deployed."""

import asyncio

import pytest

import parl
from parl.stack import Service
from tests.guest.rust import rust_probe, rust_tool
from tests.harness.fleet import PARL, environment
from tests.harness.tools import app, noted
from tests.harness.waiting import reaches, until
from tests.system.wasm_agents.intents import call, child, do, script, together

SETTINGS = {"app": "tests.harness.tools:app", "lease_ms": 1000}


class Embedded:
    """A client starts the runs and goes. From then on they are `parl run`'s."""

    def __init__(self, directory):
        self.directory = directory
        self.settings = {"data_dir": directory / "data"}
        self.services = []

    def submitter(self, snapshots):
        return parl.connect(app, wasm_snapshot_dir=snapshots, **self.settings)

    async def start(self, snapshots):
        env = environment(SETTINGS | self.settings | {"wasm_snapshot_dir": snapshots})
        self.services.append(Service("run", [*PARL, "run", "--port=0"], env, cwd=self.directory))
        await asyncio.to_thread(self.services[-1].start)


class OnKafka:
    def __init__(self, fleet):
        self.directory, self.settings = fleet.directory, fleet.settings
        self.services, self._fleet = fleet.services, fleet

    def submitter(self, snapshots):
        return self._fleet.connect()

    async def start(self, snapshots):
        names = ("orchestrator", "executor-python", "executor-wasm")
        await self._fleet.serve(*names, wasm_snapshot_dir=snapshots, **SETTINGS)


@pytest.fixture(params=["embedded", "kafka"])
def engine(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_kafka = request.param == "kafka"
    engine = OnKafka(request.getfixturevalue("fleet")) if on_kafka else Embedded(tmp_path)
    yield engine
    for service in engine.services:
        service.kill()


def intent(name):
    """It parks at its approval, after a write. Then it waits for a child, which it has started."""
    inner = script(call("email", to=f"{name}'s child"), call("read", name=name, gate="open"))
    return script(
        do("random"),
        do("clock"),
        call("email", to=name),
        call("pay", cents=len(name)),
        together(child(inner), do("sleep", ms=300)),
    )


async def test_runs_finish_on_their_version_from_snapshots_and_by_replay(engine, tmp_path):
    kept, empty = tmp_path / "snapshots", tmp_path / "another machine"
    if isinstance(engine, OnKafka):
        await engine.start(kept)
    async with engine.submitter(kept) as client:
        await client.deploy("probe", rust_probe(), version="1")
        for name in ("ann", "berit"):
            run = await client.submit(agent="probe", intent=intent(name), request_id=name)
            await reaches(run, 2, "WAITING")
    if isinstance(engine, Embedded):
        await engine.start(kept)

    async with parl.connect(**engine.settings) as client:
        await client.deploy("probe", rust_tool(), version="2")
        for name, snapshots, replays in (("ann", kept, False), ("berit", empty, True)):
            await (await client.get(name)).approve(2)
            await until(lambda name=name: f"read {name}" in noted(tmp_path))
            await reaches(await client.get(name), 4, "SUCCESS")
            await until(lambda name=name: at_rest(client, name))
            for service in engine.services:
                service.kill()
            await engine.start(snapshots)
            (tmp_path / "open").touch()
            run = await client.get(name)
            outcome = await run.result()
            (tmp_path / "open").unlink()
            assert (outcome.status, outcome.agent.version) == ("SUCCESS", "1"), outcome.error
            assert outcome.answer[4][0] == [f"email {name}'s child", f"read {name}"]
            turns = [event async for event in run.events() if event.kind == "turn"]
            assert any(turn.restored == "replay" for turn in turns) == replays
            assert outcome.answer[1] // 1_000_000 <= turns[0].at  # Not the time of the replay.
    writes = [line for line in noted(tmp_path) if not line.startswith("read")]
    assert len(writes) == len(set(writes)) == 6


async def at_rest(client, name):
    """The agent has heard that its sleep is over, and waits only for its child."""
    return (await (await client.get(name)).status()).agent.turns == 4
