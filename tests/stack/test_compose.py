"""The Compose file, as Compose itself reads it, describes the same stack as `parl up`."""

import json
import os
import subprocess
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from parl.stack.kafka import ONE_NODE
from parl.stack.redis import DURABILITY
from parl_schemas.settings import Settings
from scripts.install_tools import COMPOSE

ROOT = Path(__file__).parents[2]
SERVICES = ["orchestrator", "planner", "executor-python", "executor-wasm"]


def read(**env: str) -> dict[str, Any]:
    command = [str(COMPOSE.require()), "--env-file", os.devnull, "-f", "docker-compose.kafka.yml"]
    output = subprocess.check_output(
        [*command, "config", "--format", "json"], cwd=ROOT, env={"PATH": os.defpath, **env}
    )
    return dict(json.loads(output)["services"])


@pytest.fixture(scope="module")
def stack() -> dict[str, Any]:
    return read()


def test_everything_has_a_health_check_and_publishes_only_on_loopback(
    stack: dict[str, Any],
) -> None:
    assert set(stack) == {"kafka", "redis", *SERVICES}
    assert all(service["healthcheck"]["test"] for service in stack.values())
    ports = [port for service in stack.values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["published"]) for port in ports} == {
        ("127.0.0.1", "9092"),
        ("127.0.0.1", "6379"),
    }


def test_kafka_has_the_local_settings_and_a_volume(stack: dict[str, Any]) -> None:
    kafka = stack["kafka"]
    assert kafka["image"].startswith("apache/kafka:4.")
    wanted = {f"KAFKA_{key.upper().replace('.', '_')}": value for key, value in ONE_NODE.items()}
    assert wanted.items() <= kafka["environment"].items()
    assert kafka["volumes"][0]["target"] == kafka["environment"]["KAFKA_LOG_DIRS"]


def test_redis_is_durable(stack: dict[str, Any]) -> None:
    options = set(pairwise(stack["redis"]["command"]))
    assert {(f"--{key}", value) for key, value in DURABILITY.items()} <= options
    assert stack["redis"]["volumes"][0]["target"] == "/data"


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_waits_for_the_servers_and_finds_them(stack: dict[str, Any], name: str) -> None:
    service, env = stack[name], stack[name]["environment"]
    assert service["command"] == ["serve", name]
    waits = {server: wait["condition"] for server, wait in service["depends_on"].items()}
    assert waits == {"kafka": "service_healthy", "redis": "service_healthy"}
    assert f"://{env['PARL_KAFKA']}" in stack["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert env["PARL_APP"] == "examples.dispatch:app"
    assert env["PARL_READY_FILE"] in service["healthcheck"]["test"]
    assert {key.removeprefix("PARL_").lower() for key in env} <= Settings.model_fields.keys()


def test_agents_snapshots_fit_in_shared_memory(stack: dict[str, Any]) -> None:
    assert int(stack["executor-wasm"]["shm_size"]) > Settings().wasm_snapshot_mb << 20


def test_the_shell_chooses_the_app_the_model_and_the_ports() -> None:
    stack = read(PARL_APP="shop:app", PARL_MODEL_API_KEY="secret", KAFKA_PORT="29092")
    assert stack["executor-python"]["environment"]["PARL_APP"] == "shop:app"
    assert [name for name in stack if "secret" in str(stack[name])] == ["planner"]
    kafka = stack["kafka"]
    assert kafka["ports"][0]["published"] == "29092"
    assert "://127.0.0.1:29092" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_the_image_copies_what_exists_and_is_not_root() -> None:
    lines = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]
    allowed = (ROOT / ".dockerignore").read_text().splitlines()
    for word, *arguments in lines:
        if word == "COPY" and not arguments[0].startswith("--from"):
            for source in arguments[:-1]:
                assert (ROOT / source).exists()
                assert f"!{source}" in allowed
    assert [line[1] for line in lines if line[0] == "USER"] == ["10001"]
