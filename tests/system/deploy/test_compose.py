"""The Compose file, as Compose itself reads it, and its services as they run."""

import json
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from parl.stack.kafka import ONE_NODE
from parl_cli.commands import serve
from parl_infra.redis import REDIS_DURABILITY
from parl_schemas.settings import Settings
from tests.client.stack.watching import wait_until
from tests.harness.fleet import ROOT
from tests.system.deploy.containers import Containers, read_compose

SERVICES = [name for name in serve.SERVICES if name != "operator"]


@pytest.fixture(scope="module")
def stack():
    return read_compose()


@pytest.mark.timeout(400)
def test_each_service_starts_with_its_command_and_variables_and_they_work_together(stack, tmp_path):
    def fetch(url, *options):
        return json.loads(containers.run("gateway", "curl", "--silent", url, *options))

    with closing(Containers(stack, tmp_path)) as containers:
        for wave in (["kafka", "redis", "prometheus"], SERVICES):
            for name in wave:
                assert set(stack[name].get("depends_on", ())) <= containers.children.keys()
                containers.start(name)
            for name in wave:
                containers.wait_healthy(name)

        runs = "http://127.0.0.1:8080/runs?wait=true"
        body = ["--json", json.dumps({"plan": (ROOT / "examples/shop/order.plan").read_text()})]
        assert "Bearer" in fetch(runs, *body)["error"]
        token = containers.run("gateway", "parl", "token").strip()
        outcome = fetch(runs, *body, "--oauth2-bearer", token)
        assert outcome["answer"] == {"charged": 450, "gateway": "ok"}, outcome
        assert ": SUCCESS" in containers.run("gateway", "parl", "exec", "order.plan")
        assert "FAIL" not in containers.run("gateway", "parl", "doctor")

        source = yaml.safe_load(mounted(stack, "/etc/grafana/provisioning/datasources/parl.yml"))
        query = f"{source['datasources'][0]['url']}/api/v1/query?query=up==1"

        def scraped():
            time.sleep(0.5)
            return {up["metric"]["service"] for up in fetch(query)["data"]["result"]}

        wait_until(lambda: scraped() == set(SERVICES))
        for name in SERVICES:
            containers.children[name].stop(60)
            assert containers.children[name].exit_reason == "exited with code 0", name


def mounted(stack, path):
    for volume in stack["grafana"]["volumes"]:
        if Path(path).is_relative_to(volume["target"]):
            return (volume["source"] / Path(path).relative_to(volume["target"])).read_text()
    raise AssertionError(f"no volume has {path}")


def test_grafanas_files_are_where_its_settings_say(stack):
    home = stack["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert json.loads(mounted(stack, home))["uid"] == "parl"
    provided = yaml.safe_load(mounted(stack, "/etc/grafana/provisioning/dashboards/parl.yml"))
    assert Path(provided["providers"][0]["options"]["path"]) == Path(home).parent


def test_everything_has_a_health_check_and_publishes_only_on_loopback(stack):
    assert set(stack) == {"kafka", "redis", "prometheus", "grafana", *SERVICES}
    assert all(service["healthcheck"]["test"] for service in stack.values())
    ports = [port for service in stack.values() for port in service.get("ports", [])]
    assert len(ports) == 5 and {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_shell_chooses_the_project_the_model_and_the_ports(tmp_path):
    stack = read_compose(
        PROJECT_DIR=str(tmp_path), PARL_MODEL_API_KEY="hunter2", KAFKA_PORT="29092"
    )
    assert {stack[name]["volumes"][0]["source"] for name in SERVICES} == {str(tmp_path)}
    assert [name for name in stack if "hunter2" in str(stack[name])] == ["planner"]
    kafka = stack["kafka"]
    assert kafka["ports"][0]["published"] == "29092"
    assert "://127.0.0.1:29092" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_kafka_has_the_local_settings_and_a_volume(stack):
    kafka = stack["kafka"]
    assert kafka["image"].startswith("apache/kafka:4.")
    wanted = {f"KAFKA_{key.upper().replace('.', '_')}": value for key, value in ONE_NODE.items()}
    assert wanted.items() <= kafka["environment"].items()
    assert kafka["volumes"][0]["target"] == kafka["environment"]["KAFKA_LOG_DIRS"]


def test_redis_is_durable(stack):
    options = set(pairwise(stack["redis"]["command"]))
    assert {(f"--{key}", value) for key, value in REDIS_DURABILITY.items()} <= options
    assert stack["redis"]["volumes"][0]["target"] == "/data"


def test_agents_snapshots_fit_in_shared_memory(stack):
    assert int(stack["executor-wasm"]["shm_size"]) > Settings().wasm_snapshot_mb << 20


def test_the_image_copies_what_exists_and_is_not_root():
    lines = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]
    allowed = (ROOT / ".dockerignore").read_text().splitlines()
    for word, *arguments in lines:
        if word == "COPY" and not arguments[0].startswith("--from"):
            for source in arguments[:-1]:
                assert (ROOT / source).exists()
                assert f"!{source}" in allowed
    assert [line[1] for line in lines if line[0] == "USER"] == ["10001"]
