"""One engine on each host for all of these tests. Its model is scripted, and writes Python."""

import asyncio
from collections import defaultdict
from typing import Literal

import pytest

import parl
from parl.testing import ScriptedModel
from tests.harness.fleet import Fleet
from tests.harness.hosts import EmbeddedHost, KafkaHost
from tests.harness.waiting import until


class Engine:
    """Tools that note their calls. While `hold` is set, each read waits for its gate."""

    def __init__(self, host, model):
        self.host, self.model, self.app = host, model, Fleet.new_app()
        self.client = None
        self.reset()
        tool = self.app.tool

        @tool(idempotent=True)
        async def read(n: int):
            await self._note("read", n)
            return {"n": n, "odd": n % 2 == 1, "name": f"name{n}", "items": [n, n + 1]}

        @tool(idempotent=True, speculative=True)
        async def guess(n: int):
            return await self._note("guess", n)

        @tool(idempotent=True)
        async def balance():
            await self._note("balance", None)
            return sum(n for tool, n in self.calls if tool == "charge")

        @tool(idempotent=True)
        async def refuse():
            raise parl.PermanentError("sold out")

        @tool(idempotent=False)
        async def charge(n: int, way: Literal["card", "cash"] = "card"):
            if n < 0 or n in self.refused:
                raise parl.PermanentError("no such amount")
            self.calls.append(("charge", n))
            return {"receipt": n}

        @tool(idempotent=False, undo="release", eager=True)
        async def reserve(n: int):
            self.calls.append(("reserve", n))
            return n

        @tool(idempotent=False)
        async def release(args: dict, output: int):
            self.calls.append(("release", output))

        @tool(idempotent=False, approval=True)
        async def refund(n: int):
            self.calls.append(("refund", n))

        fields = {"from": {"type": "string"}, "max-stops": {"type": "integer"}}
        for name in ("trips.find", "trips.for-two", "cart.clear"):
            tool(name=name, parameters={"type": "object", "properties": fields}, idempotent=True)(
                lambda **args: args
            )

    def reset(self):
        self.calls, self.gates, self.hold = [], defaultdict(asyncio.Event), False
        self.refused = set()
        self.model.scripts.clear()
        self.model.requests.clear()

    async def _note(self, tool, n):
        self.calls.append((tool, n))
        if self.hold:
            await self.gates[n].wait()
        return n

    def open_gates(self):
        self.hold = False
        for gate in self.gates.values():
            gate.set()

    @property
    def writes(self):
        return [call for call in self.calls if call[0] not in ("read", "guess", "balance")]

    async def called(self, *numbers, tool="read"):
        await until(lambda: {(tool, n) for n in numbers} <= set(self.calls))

    def run(self, code, **keywords):
        return self.client.run(code=code, **keywords)

    def says(self, *replies):
        for reply in replies:
            self.model.says(*reply if isinstance(reply, list) else [reply])

    def ask(self, *replies, **keywords):
        self.says(*replies)
        return self.client.run("What now?", **keywords)

    def prompt(self, number):
        return self.model.requests[number]["messages"][-1]["content"]


async def _serve(host):
    async with ScriptedModel() as model:
        engine = Engine(host, model)
        settings = model.settings | {"model_spelling": "python"}
        async with host.serve(engine.app, **settings) as engine.client:
            yield engine


@pytest.fixture(scope="package")
async def embedded_engine(tmp_path_factory):
    async for engine in _serve(EmbeddedHost(tmp_path_factory.mktemp("programs"))):
        yield engine


@pytest.fixture(scope="package")
async def kafka_engine(kafka, redis, tmp_path_factory):
    with Fleet(kafka.address, redis.address, tmp_path_factory.mktemp("programs")) as fleet:
        await fleet.serve("orchestrator", "executor-wasm", session_timeout_ms=6000)
        async for engine in _serve(KafkaHost(fleet)):
            yield engine


def _fresh(engine):
    engine.reset()
    yield engine
    engine.open_gates()


@pytest.fixture
def engine(embedded_engine):
    """For what the guest decides, which is the same on both hosts."""
    yield from _fresh(embedded_engine)


@pytest.fixture(params=["embedded", "kafka"])
def either(request, embedded_engine, kafka_engine):
    yield from _fresh(embedded_engine if request.param == "embedded" else kafka_engine)
