"""A shell in a fresh folder, or beside one fleet that all of these tests share."""

import signal

import pytest

from tests.cli.shell import APP, Shell
from tests.harness.fleet import Fleet


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works():
    """Children would inherit a background job's ignoring of SIGINT, but not a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def shop_fleet(kafka, redis, tmp_path_factory):
    with Fleet(kafka.address, redis.address, tmp_path_factory.mktemp("shop")) as fleet:
        fleet.settings["session_timeout_ms"] = 10_000
        names = ("orchestrator", "executor-python")
        for service in [fleet.start(name, wait=False, app=APP) for name in names]:
            service.wait_ready()
        yield fleet


@pytest.fixture
def local(tmp_path):
    with Shell(tmp_path, fork=True) as shell:
        yield shell


@pytest.fixture
def remote(shop_fleet):
    # Many commands start at once here, and none should take that for a dead server.
    settings = shop_fleet.settings | {"connect_timeout_ms": 20_000}
    with Shell(shop_fleet.directory, fork=True, **settings) as shell:
        yield shell


@pytest.fixture(params=["embedded", "kafka"])
def shell(request):
    """Runs the test on each host."""
    return request.getfixturevalue("local" if request.param == "embedded" else "remote")
