"""One engine on each host for all of these tests, with the Rust probe deployed as `probe`."""

import asyncio
from collections import defaultdict
from secrets import token_hex

import pytest

import parl
from parl.testing import ScriptedModel
from tests.guest.rust import rust_probe
from tests.harness.fleet import Fleet
from tests.harness.hosts import EmbeddedHost, KafkaHost
from tests.harness.waiting import until


class Engine:
    """A client, a scripted model, and tools that note their calls and can be held at a gate."""

    def __init__(self, host, model):
        self.host, self.model, self.app = host, model, Fleet.new_app()
        self.client = None
        self.reset()
        tool = self.app.tool

        @tool(idempotent=True, timeout_ms=120_000)
        async def read(n: int = 0, gate: str = ""):
            return await self._note("read", n, gate)

        @tool(idempotent=False, timeout_ms=120_000)
        async def charge(n: int = 0, gate: str = ""):
            return await self._note("charge", n, gate)

        @tool(idempotent=False, undo="release")
        async def reserve(n: int = 0):
            return await self._note("reserve", n)

        @tool(idempotent=False)
        async def release(args: dict, output: int):
            await self._note("release", output)

        @tool(idempotent=False, approval=True)
        async def refund(n: int = 0):
            return await self._note("refund", n)

        @tool(idempotent=True)
        async def refuse():
            raise parl.PermanentError("sold out")

        @tool(idempotent=True)
        async def size(text: str):
            return len(text)

    def reset(self):
        self.calls, self.gates = [], defaultdict(asyncio.Event)
        self.model.scripts.clear()
        self.model.requests.clear()

    async def _note(self, tool, n, gate=""):
        self.calls.append((tool, n))
        if gate:
            await self.gates[gate].wait()
        return n

    async def called(self, tool, n=0):
        await until(lambda: (tool, n) in self.calls)

    async def deploy(self, module=None, version="1", **keywords):
        """An agent of the test's own. Gives its name."""
        name = f"agent{token_hex(3)}"
        await self.client.deploy(name, module or rust_probe(), version=version, **keywords)
        return name

    def submit(self, intent, agent="probe", **keywords):
        return self.client.submit(agent=agent, intent=intent, **keywords)

    def run(self, intent, agent="probe", **keywords):
        return self.client.run(agent=agent, intent=intent, **keywords)


@pytest.fixture(scope="package", params=["embedded", "kafka"])
async def shared_engine(request, tmp_path_factory):
    """The fleet is its own, or these agents would be among every other test's tools."""
    directory = tmp_path_factory.mktemp("agents")
    async with ScriptedModel() as model:
        if request.param == "embedded":
            async for engine in _serve(EmbeddedHost(directory), model):
                yield engine
            return
        addresses = [request.getfixturevalue(server).address for server in ("kafka", "redis")]
        with Fleet(*addresses, directory) as fleet:
            await fleet.serve("orchestrator", "executor-wasm", session_timeout_ms=6000)
            async for engine in _serve(KafkaHost(fleet), model):
                yield engine


async def _serve(host, model):
    engine = Engine(host, model)
    async with host.serve(engine.app, **model.settings) as engine.client:
        await engine.client.deploy("probe", rust_probe(), version="1")
        yield engine


@pytest.fixture
def engine(shared_engine):
    shared_engine.reset()
    yield shared_engine
    for gate in shared_engine.gates.values():
        gate.set()
