"""Real servers for every test that needs them. One that can't start fails the tests."""

import gc
import json
import os
import time

import pytest

from parl.stack import KafkaServer, RedisServer
from parl.testing import ScriptedModel
from parl_executor.executor import Executor
from parl_executor.limits.scheduler import Permit
from tests.harness.fleet import Fleet
from tests.harness.hosts import EmbeddedHost, KafkaHost
from tests.harness.tenants import TENANTS

# A worker takes the next group when it is free, so a long group must not be left until last.
LONGEST_FIRST = """
    system-behaviour system-chaos cli system-crashes system-install system-fleet system-wasm_agents
    system-app_agents system-conversations system-programs system-frameworks
    system-deploy system-secured client services-gateway client-integrations services-orchestrator
    client-stack services-executor_core services-executor_mcp services-executor_http
    services-gateway_dashboard system-metrics guest-rust guest-python
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """With several workers, one takes a whole folder, and so starts its fleets once."""

    def group(item):
        return "-".join(item.path.parent.relative_to(config.rootpath).parts[1:3])

    places = {name: place for place, name in enumerate(LONGEST_FIRST.split())}
    items.sort(key=lambda item: places.get(group(item), len(places)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


def pytest_collection_finish():
    gc.freeze()  # Else every full collection would walk all that the tests have imported.


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    """No setting of the developer's may reach a test, least of all a real model's key."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PARL_", "OPENAI_"))]:
            patch.delenv(name)
        patch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
        yield


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server
        server.kill()  # A clean stop would take many seconds to sync every test's partitions.


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def fleet(kafka, redis, tmp_path):
    """Topics of its own, and no service yet."""
    with Fleet(kafka.address, redis.address, tmp_path) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def shared_fleet(kafka, redis, tmp_path_factory):
    """One orchestrator, for the tests that leave it alone."""
    with Fleet(kafka.address, redis.address, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start("orchestrator", session_timeout_ms=6000, tenants=json.dumps(TENANTS))
        yield fleet


@pytest.fixture(params=["embedded", "kafka"])
def host(request, tmp_path):
    """Runs the test on each host."""
    if request.param == "embedded":
        return EmbeddedHost(tmp_path / "data")
    return KafkaHost(request.getfixturevalue("shared_fleet"))


@pytest.fixture
def app():
    return Fleet.new_app()


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def rate_starts(monkeypatch):
    """When each request was let through in this process. A stall could make a tool's clock late."""
    times = []

    def begin(permit, real=Permit.start_rate_period):
        times.append(time.monotonic())
        real(permit)

    monkeypatch.setattr(Permit, "start_rate_period", begin)
    return times


@pytest.fixture
def arrived(monkeypatch):
    """The calls and withdrawals that have reached an executor in this process."""
    seen = []

    def spy(real):
        def method(self, record, *more, **keywords):
            seen.append(record)
            return real(self, record, *more, **keywords)

        return method

    for name in ("submit", "withdraw"):
        monkeypatch.setattr(Executor, name, spy(getattr(Executor, name)))
    return seen
