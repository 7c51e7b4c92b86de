"""The chart and the Istio example, on a real API server that has KEDA's and Istio's CRDs."""

import os

import pytest
import yaml

from parl_cli.commands.serve import SERVICES
from parl_gateway.parameters import VERSION_HEADER
from parl_schemas.settings import load_settings
from parl_schemas.topics import Topics
from tests.system.deploy.conftest import CHART, EXAMPLES

VALUES = ["--values", EXAMPLES / "values.yaml"]
HERE = "--namespace=shop"


def by_service(found):
    return {item["metadata"]["name"].removeprefix("parl-"): item["spec"] for item in found["items"]}


@pytest.fixture(scope="module")
def installed(kubernetes):
    kubernetes.kubectl("create", "namespace", "shop")
    # The server then warns of a pod that the strictest standard would refuse, and that fails here.
    kubernetes.kubectl("label", "namespace", "shop", "pod-security.kubernetes.io/warn=restricted")
    every = [f"--set=services.executor-{kind}.enabled=true" for kind in ("http", "mcp")]
    odd = '--set-literal=settings.jwt_issuer=$(HOME) "x": y'
    kubernetes.helm("install", "parl", CHART, HERE, *VALUES, *every, odd)
    manifest = kubernetes.helm("get", "manifest", "parl", HERE)
    kubernetes.kubectl(
        "replace", HERE, "--dry-run=server", "--validate=strict", "-f-", stdin=manifest
    )
    return by_service(kubernetes.get("deployments", HERE))


def test_every_service_has_probes_time_to_drain_and_a_budget(kubernetes, installed):
    assert set(installed) == set(SERVICES)
    budgets = by_service(kubernetes.get("poddisruptionbudgets", HERE))
    for name, deployment in installed.items():
        pod = deployment["template"]["spec"]
        (container,) = pod["containers"]
        assert container["args"] == ["serve", name] and pod["terminationGracePeriodSeconds"] > 30
        paths = [
            container[f"{p}Probe"]["httpGet"]["path"] for p in ("startup", "liveness", "readiness")
        ]
        assert paths == ["/healthz", "/healthz", "/readyz"]
        assert name == "operator" or budgets[name]["selector"] == deployment["selector"]


def test_the_variables_are_settings_and_each_secret_is_a_reference(
    installed, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    for name, deployment in installed.items():
        (container,) = deployment["template"]["spec"]["containers"]
        env = {v["name"]: v.get("value", "x" * 32).replace("$$", "$") for v in container["env"]}
        monkeypatch.setattr(os, "environ", env)
        settings = load_settings()
        assert (settings.retention_ms, settings.tenants["acme"].max_runs) == (86_400_000, 100)
        assert settings.jwt_issuer == '$(HOME) "x": y'
        assert str(settings.kafka_ca_file.parent) in [
            m["mountPath"] for m in container["volumeMounts"]
        ]
        port = settings.gateway_port if name == "gateway" else settings.metrics_port
        assert container["ports"][0]["containerPort"] == port
        own = {"gateway": ["PARL_JWT_SECRET"], "planner": ["PARL_MODEL_API_KEY"]}.get(name, [])
        shared = ["PARL_KAFKA_USERNAME", "PARL_KAFKA_PASSWORD", "PARL_REDIS_PASSWORD"]
        assert {v["name"] for v in container["env"] if "valueFrom" in v} == {*shared, *own}


def test_each_consumer_scales_on_its_own_groups_lag(kubernetes, installed):
    scaled, names = by_service(kubernetes.get("scaledobjects", HERE)), Topics()
    assert {
        name: spec["triggers"][0]["metadata"]["consumerGroup"] for name, spec in scaled.items()
    } == {
        "orchestrator": names.orchestrators,
        "planner": names.planners,
        "executor-wasm": names.agent_hosts,
        "executor-python": names.executors("shop"),
        "executor-http": names.executors("tools.http"),
        "executor-mcp": names.executors("tools.mcp"),
    }
    login = scaled["planner"]["triggers"][0]["authenticationRef"]["name"]
    secrets = kubernetes.get("triggerauthentication", login, HERE)["spec"]["secretTargetRef"]
    assert {secret["parameter"] for secret in secrets} == {"username", "password", "ca"}


def test_istio_routes_by_the_version_header_to_services_that_exist(kubernetes, installed):
    canary = ["--values", EXAMPLES / "canary-values.yaml"]
    kubernetes.helm("install", "parl-canary", CHART, HERE, *VALUES, *canary)
    kubernetes.kubectl("apply", HERE, "--validate=strict", "--filename", EXAMPLES / "istio.yaml")
    pinned, rest = kubernetes.get("virtualservice", "parl", HERE)["spec"]["http"]
    assert pinned["match"] == [{"headers": {VERSION_HEADER: {"exact": "v2"}}}]
    for rule, release in (pinned, "parl-canary"), (rest, "parl"):
        destination = rule["route"][0]["destination"]
        service = kubernetes.get("service", destination["host"], HERE)["spec"]
        assert service["ports"][0]["port"] == destination["port"]["number"]
        assert service["selector"]["app.kubernetes.io/instance"] == release
    made = yaml.safe_load_all(kubernetes.helm("get", "manifest", "parl-canary", HERE))
    assert sum(item["kind"] == "Deployment" for item in made if item) == 1


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("kafka.brokers=", "set kafka.brokers"),
        ("image.repository=", "set image.repository"),
        ("jwtSecret=null", "the gateway needs jwtSecret"),
        ("redis.url=redis://:hunter2@redis", "holds a password"),
        ("settings.model_api_key=hunter2", "is a secret"),
        ("settings.kafka=a:1", "is the chart's to set"),
        ("services.executor-python.app=", "set services.executor-python.app"),
        ("services.planner.replica=3", "replica"),
    ],
)
def test_a_wrong_value_is_named(kubernetes, value, cause):
    with pytest.raises(RuntimeError, match=cause):
        kubernetes.helm("template", CHART, *VALUES, "--set", value)
