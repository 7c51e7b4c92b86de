import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace

import pytest

import parl
from parl.testing import ScriptedModel
from tests.harness.fleet import Fleet
from tests.harness.hosts import EmbeddedHost, KafkaHost
from tests.harness.tenants import TENANTS
from tests.services.gateway.inloop import SECRET, gateway_on


def shop():
    app, calls, gates = Fleet.new_app(), [], defaultdict(asyncio.Event)

    @app.tool(idempotent=True)
    async def echo(value=None):
        return value

    @app.tool(idempotent=True)
    async def peek():
        return 1

    @app.tool(idempotent=True, cache_ttl_ms=600_000, coalesce=True)
    async def balance(context: parl.Context):
        calls.append(("balance", context.tenant))
        return f"{context.tenant}'s money"

    @app.tool(idempotent=True, timeout_ms=120_000)
    async def gate(name: str):
        await gates[name].wait()

    @app.tool(idempotent=False, approval=True, secret=["card"])
    async def pay(cents: int, context: parl.Context, card: str = ""):
        calls.append(("pay", context.tenant, context.request_id))
        return f"paid {cents} {card}".strip()

    @app.tool(idempotent=False)
    async def ship():
        raise OSError("the line dropped")

    @app.tool(idempotent=True)
    async def refuse():
        raise parl.PermanentError("no")

    @app.tool(idempotent=True, retries=0, fallback="peek")
    async def mirror():
        raise OSError("it is gone")

    @app.tool(idempotent=True, retries=0)
    async def down():
        raise OSError("refused")

    return app, calls, gates


@pytest.fixture(scope="module", params=["embedded", "kafka"])
async def served(request, tmp_path_factory):
    """An engine with a scripted model, and `gateway`, which needs tokens."""
    if request.param == "embedded":
        host = EmbeddedHost(tmp_path_factory.mktemp("data"))
    else:
        host = KafkaHost(request.getfixturevalue("shared_fleet"))
    app, calls, gates = shop()
    async with (
        ScriptedModel() as model,
        host.serve(
            app, tenants=json.dumps(TENANTS), breaker_open_ms=600_000, **model.settings
        ) as client,
        gateway_on(client, jwt_secret=SECRET) as gateway,
    ):
        yield SimpleNamespace(
            host=host, client=client, gateway=gateway, calls=calls, gates=gates, model=model
        )


@pytest.fixture
def me(served):
    """A tenant that has no runs yet, with every scope."""
    name = Fleet.new_app().name
    caller = served.gateway.of(name)
    caller.tenant = name
    return caller


@pytest.fixture(scope="module")
async def engine():
    """A client of an embedded engine, for gateways with settings of their own."""
    app, _, gates = shop()
    async with parl.connect(app, data_dir=":memory:") as client:
        client.gates = gates
        yield client
