"""`kubectl apply` deploys an agent. The operator has the chart's command, variables and rights."""

import json
import time
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import parl
from parl.stack import Service
from parl.stack.ports import HOST, free_port
from tests.client.stack.watching import wait_until
from tests.harness.fleet import PARL, environment
from tests.services.executor_wasm import wat
from tests.system.deploy.conftest import CHART, EXAMPLES

HERE = "--namespace=agents"


@pytest.fixture
def operator(kubernetes, fleet):
    values = {"kafka.brokers": fleet.settings["kafka"], "redis.url": fleet.settings["redis"]}
    values |= {"topicPrefix": fleet.topics.prefix, "image.repository": "parl"}
    values |= {"services.gateway.enabled": "false"}
    flags = [f"--set={key}={value}" for key, value in values.items()]
    kubernetes.helm("install", "parl", CHART, HERE, "--create-namespace", *flags)
    pod = kubernetes.get("deployment", "parl-operator", HERE)["spec"]["template"]["spec"]
    token = kubernetes.kubectl("create", "token", pod["serviceAccountName"], HERE).strip()
    (container,) = pod["containers"]
    env = {v["name"]: v["value"] for v in container["env"] if v["name"].startswith("PARL_")}
    env |= environment({"metrics_host": HOST, "metrics_port": free_port()})
    env["KUBECONFIG"] = str(kubernetes.config("operator", token))
    log = fleet.directory / "operator.log"
    fleet.services.append(
        Service("operator", [*PARL, *container["args"]], env, log, fleet.directory)
    )
    return fleet.services[-1]


@pytest.fixture
def files(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


@pytest.mark.timeout(300)
def test_an_agents_life(kubernetes, fleet, operator, files, tmp_path):
    def becomes(phase):
        def status():
            time.sleep(0.1)
            agent = kubernetes.get("parlagent", "concierge", HERE)
            found = agent.get("status", {})
            is_new = found.get("observedGeneration") == agent["metadata"]["generation"]
            return is_new and found["phase"] == phase and found

        wait_until(status)
        return status()["message"]

    def apply(name="concierge", **spec):
        agent = {"apiVersion": "parl.internal/v1", "kind": "ParlAgent", "spec": spec}
        agent["metadata"] = {"name": name}
        kubernetes.kubectl("apply", HERE, "--filename=-", stdin=json.dumps(agent))

    def published(name, data):
        (tmp_path / name).write_bytes(data)
        return {"url": f"{files}/{name}", "sha256": sha256(data).hexdigest()}

    operator.start(wait=False)
    for service in [fleet.start(name, wait=False) for name in ("orchestrator", "executor-wasm")]:
        service.wait_ready()
    operator.wait_ready()
    with parl.connect_blocking(**fleet.settings) as client:
        run = partial(client.run, agent="concierge", intent={})

        kubernetes.kubectl("apply", HERE, "--filename", EXAMPLES / "agent.yaml")
        assert becomes("Pending") == "can't read the ConfigMap concierge-v1: Not Found"
        published("agent.wasm", wat.agent([wat.finish("one")]))
        file = f"--from-file={tmp_path / 'agent.wasm'}"
        kubernetes.kubectl("create", "configmap", "concierge-v1", HERE, file)
        kubernetes.kubectl(
            "wait", HERE, "--for=condition=Ready", "parlagent/concierge", "--timeout=90s"
        )
        assert "New runs go 100% to v1." in kubernetes.kubectl("get", "parlagents", HERE)
        assert run().answer == "one"
        first = client.agents()["concierge"].versions["v1"]
        assert (first.tools, first.max_exec_time_ms) == (["weather", "search_shop"], 200)

        second = published("two.wasm", wat.agent([wat.finish("two")]))
        apply(module=second, version="v2", weight=10, limits={"wasmMemoryLimitMb": 1})
        assert becomes("Deployed") == "New runs go 90% to v1, 10% to v2."
        assert run(version="v2").answer == "two"

        for spec, cause in [
            ({"module": second, "version": "v1"}, "is deployed with another module"),
            ({"module": second | {"sha256": "0" * 64}, "version": "v3"}, "SHA-256"),
            ({"module": published("bad.wasm", b"text"), "version": "v3"}, "is not a WASM module"),
            ({"version": "v3"}, "has no version v3; give its file, as module"),
        ]:
            apply(**spec)
            assert cause in becomes("Failed")
        for spec, cause in [
            ({"version": "v3", "weight": 101}, "spec.weight"),
            ({"version": "v3", "module": {"url": second["url"]}}, "needs its file's sha256"),
            ({"version": "v3", "agent": "other"}, "agent can't change"),
            ({"version": "v3", "tool": []}, "unknown field"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                apply(**spec)

        operator.stop()
        assert "exited with code 0" in str(operator.failure())
        apply(version="v2")  # While it is away.
        operator.start()
        assert becomes("Deployed") == "New runs go 100% to v2."
        assert run(version="v2").answer == "two"

        apply("trial", agent="concierge", version="v1", weight=5)
        wait_until(lambda: client.agents()["concierge"].weights == {"v2": 95, "v1": 5})
        kubernetes.kubectl("delete", "parlagent", "trial", HERE, "--timeout=90s")
        wait_until(lambda: client.agents()["concierge"].weights == {"v2": 100})
        kubernetes.kubectl("delete", "parlagent", "concierge", HERE, "--timeout=90s")
        wait_until(lambda: not client.agents())
    assert "Forbidden" not in operator.log.read_text()
