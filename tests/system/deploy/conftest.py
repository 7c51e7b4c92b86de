"""A real Kubernetes API server on etcd. It has no nodes, so it stores pods and runs none."""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import trustme

from parl.stack.ports import HOST, free_port
from parl_infra.programs.child import Child
from scripts.install_tools import ETCD, HELM, KUBE_APISERVER, KUBECTL
from tests.client.stack.watching import wait_until
from tests.harness.fleet import ROOT

CHART = ROOT / "deploy/helm/parl"
EXAMPLES = ROOT / "deploy/kubernetes"


class Kubernetes:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        self.admin = self.config("admin", "admin-token")

    def config(self, name, token):
        cluster = {"server": f"https://{HOST}:{self.port}"}
        cluster["certificate-authority"] = str(self.folder / "ca.pem")
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "c"}
        config["clusters"] = [{"name": "c", "cluster": cluster}]
        config["users"] = [{"name": "c", "user": {"token": token}}]
        config["contexts"] = [{"name": "c", "context": {"cluster": "c", "user": "c"}}]
        (path := self.folder / f"{name}.json").write_text(json.dumps(config))
        return path

    def _run(self, program, words, stdin=None):
        env = {"PATH": os.defpath, "HOME": str(self.folder), "KUBECONFIG": str(self.admin)}
        command = [program.require(), *map(str, words)]
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)
        if done.returncode or "Warning" in done.stderr:
            raise RuntimeError(done.stderr)
        return done.stdout

    def kubectl(self, *words, stdin=None):
        return self._run(KUBECTL, words, stdin)

    def helm(self, *words):
        return self._run(HELM, words)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json"))

    def answers(self, *words):
        try:
            return bool(self.kubectl(*words))
        except RuntimeError:
            time.sleep(0.3)
            return False


@pytest.fixture(scope="package")
def kubernetes(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("kubernetes"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert(HOST, key_type=trustme.KeyType.RSA)
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "tokens").write_text("admin-token,admin,1,system:masters\n")
    etcd, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
    kubernetes = Kubernetes(folder, free_port())
    flags = {
        ETCD: {"listen-client-urls": etcd, "advertise-client-urls": etcd, "listen-peer-urls": peer},
        KUBE_APISERVER: {
            "etcd-servers": etcd,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "secure-port": kubernetes.port,
            "tls-cert-file": "server.pem",
            "tls-private-key-file": "server.pem",
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "parl-tests",
            "service-account-key-file": "server.pem",
            "service-account-signing-key-file": "server.pem",
            "service-cluster-ip-range": "10.0.0.0/24",
        },
    }
    with ExitStack() as stack:
        servers = []
        for program, options in flags.items():
            command = [str(program.require()), *(f"--{k}={v}" for k, v in options.items())]
            servers.append(Child(program.binary, command, cwd=folder, log=folder / program.binary))
            stack.callback(servers[-1].kill)
        is_ready = partial(kubernetes.answers, "get", "--raw=/readyz")
        wait_until(lambda: any(s.poll_ready(120) for s in servers) or is_ready())
        public = Path(__file__).with_name("public")
        for path in public.glob("*.json"):
            kubernetes.kubectl("create", "--filename", path)
        # A CRD is discovered some time after it is established.
        kinds = ",".join(crd["metadata"]["name"] for crd in kubernetes.get("crd")["items"])
        wait_until(lambda: kubernetes.answers("get", kinds, "--output=json"))
        yield kubernetes
