"""A server that refuses, or that accepts and says nothing, gives one line and no traceback."""

import socket

import pytest

from tests.cli.shell import APP


@pytest.fixture(params=["closed", "silent"])
def dead(request):
    # The port stays bound even when closed, so that no other process can take it meanwhile.
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if request.param == "silent":
            server.listen(64)  # The kernel completes each connection, and nobody reads it.
        yield f"127.0.0.1:{server.getsockname()[1]}"


def test_an_unreachable_broker_is_one_line(local, dead):
    local.settings = {"kafka": dead, "connect_timeout_ms": 500}
    for command in [local.exec("1. noisy()"), local.parl("serve", "orchestrator")]:
        assert command.error().startswith(f"can't reach Kafka at {dead}")
        assert command.out == ""


def test_an_unreachable_redis_is_one_line_without_its_password(remote, dead):
    remote.settings |= {"redis": f"redis://:hunter2@{dead}", "connect_timeout_ms": 4000}
    for command in [remote.parl("runs"), remote.parl("serve", "executor-python", app=APP)]:
        assert command.error().startswith(f"can't reach Redis at redis://{dead}")
        assert "hunter2" not in command.err


def test_an_unreachable_model_is_one_line(local, dead):
    settings = {"model": "m", "model_url": f"http://{dead}/v1", "model_timeout_ms": 100}
    error = local.parl("ask", "How much is tea?", app=APP, **settings).error()
    assert dead in error and error.endswith("check PARL_MODEL_URL")


def test_a_service_with_no_broker_says_what_to_set(local):
    assert "set PARL_KAFKA" in local.parl("serve", "planner").error()
