"""Runs a Compose file's services with no Docker: each with its own command, variables and files.

They share one private network, where every service's name means loopback. An image's programs are
this machine's: each service has a root of its own, made of links to the real one.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from parl.stack.jars import kafka_jars
from parl.stack.kafka import JVM
from parl_infra.programs.child import Child
from parl_infra.programs.install import JAVA, REDIS_8
from scripts.install_tools import COMPOSE, PROMETHEUS
from tests.client.stack.watching import wait_until
from tests.harness.fleet import ROOT

_ENTER = """set -e; root=$1; folder=$2; shift 2; mount --rbind / "$root/host"
while [ "$1" != -- ]; do mount --bind -o "$1" "$2" "$root$3"; shift 3; done; shift
exec unshare --root "$root" --wd "$folder" "$@"
"""


def read_compose(**env):
    command = [str(COMPOSE.require()), "--env-file", os.devnull, "-f", "docker-compose.kafka.yml"]
    output = subprocess.check_output(
        [*command, "config", "--format", "json"], cwd=ROOT, env={"PATH": os.defpath, **env}
    )
    return json.loads(output)["services"]


def image_setting(word):
    """What follows this word in the last stage of the Dockerfile."""
    stage = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").rpartition("\nFROM ")[2]
    return re.search(f"^{word} (.*)", stage, re.MULTILINE)[1]


class Containers:
    def __init__(self, services, directory):
        self._services, self._directory, self._mounts = services, directory, {}
        self.children = {}
        (directory / "hosts").write_text(
            f"127.0.0.1 localhost {' '.join(services)} {os.uname()[1]}\n"
        )
        script = "ip link set lo up && echo up && exec sleep infinity"
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", script]
        self._network = Child("network", command, log=directory / "log", ready=re.compile("up"))
        wait_until(lambda: self._network.poll_ready(60))

    def close(self):
        for name, child in self.children.items():
            child.kill()
            print(f"--- {name}\n{(self._directory / f'{name}.log').read_text()[-2000:]}")
        self._network.kill()

    def start(self, name):
        service, log = self._services[name], self._directory / f"{name}.log"
        if name == "kafka":
            words = self._kafka(service["environment"])
        elif "build" in service:
            words = [*json.loads(image_setting("ENTRYPOINT")), *service["command"]]
        else:
            words = ["prometheus"] * (name == "prometheus") + service["command"]
        ready = re.compile("Kafka Server started")
        command, env = self._inside(name, words)
        self.children[name] = Child(name, command, env=env, log=log, ready=ready)

    def wait_healthy(self, name):
        child, (kind, *words) = self.children[name], self._services[name]["healthcheck"]["test"]
        if name == "kafka":  # Its check is a script that only the image has.
            wait_until(lambda: child.poll_ready(120))
            return
        words = ["sh", "-c", *words] if kind == "CMD-SHELL" else words

        def is_healthy():
            assert child.alive, child.failure(child.exit_reason)
            time.sleep(0.2)
            return self.run(name, *words, check=False) is not None

        wait_until(is_healthy)

    def run(self, name, *words, check=True):
        """As `docker compose exec`. Gives its output, or None if it fails."""
        command, env = self._inside(name, words)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stdout + done.stderr
        return None if done.returncode else done.stdout

    def _inside(self, name, words):
        service, root = self._services[name], self._directory / name
        if name not in self._mounts:
            self._mounts[name] = self._furnish(service, root)
        env = (
            dict(pair.split("=") for pair in image_setting("ENV").split())
            if "build" in service
            else {}
        )
        env |= {k: v for k, v in service.get("environment", {}).items() if v is not None}
        programs = [Path(sys.executable), REDIS_8.require(), PROMETHEUS.require()]
        env["PATH"] = os.pathsep.join([*(str(p.parent) for p in programs), os.environ["PATH"]])
        env["HOME"] = "/tmp/home"
        folder = service.get("working_dir", "/data" if name == "redis" else "/")
        enter = [
            "nsenter",
            "--target",
            self._network.pid,
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        enter += ["unshare", "--mount", "sh", "-c", _ENTER, "sh", root, folder, *self._mounts[name]]
        return [*map(str, [*enter, "--", *words])], env

    def _furnish(self, service, root):
        (root / "host").mkdir(parents=True)
        _make_own(root, Path("/tmp"))
        mounts = [("ro", self._directory / "hosts", "/etc/hosts")]
        for volume in service.get("volumes", ()):
            source = Path(volume["source"])
            if volume["type"] == "volume":
                (source := self._directory / "volumes" / source).mkdir(parents=True, exist_ok=True)
            mounts.append(("ro" if volume.get("read_only") else "rw", source, volume["target"]))
        for _, source, target in mounts:
            _make_own(root, Path(target).parent)
            (point := root / target[1:]).unlink(missing_ok=True)
            point.mkdir() if source.is_dir() else point.touch()
        return [word for mount in mounts for word in mount]

    def _kafka(self, env):
        """As the image's own start-up reads its variables."""
        config = self._directory / "server.properties"
        config.write_text(
            "".join(
                f"{key.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
                for key, value in env.items()
                if key.startswith("KAFKA_") and key != "KAFKA_HEAP_OPTS"
            )
        )
        java = [JAVA.require(), *JVM, *env["KAFKA_HEAP_OPTS"].split(), "-cp", kafka_jars() / "*"]
        tool = ["kafka.tools.StorageTool", "format", "-t", env["CLUSTER_ID"], "-c", config]
        self.run("kafka", *java, *tool)
        return [*java, "kafka.Kafka", config]


def _make_own(root, folder):
    """So that new names can go in it, and in those above it, without reaching the real one."""
    for path in [*reversed(folder.parents), folder]:
        own = root / path.relative_to("/")
        if own.is_symlink():
            own.unlink()
        own.mkdir(exist_ok=True)
        for entry in path.iterdir() if path.is_dir() else ():
            if not os.path.lexists(own / entry.name) and not entry.name.startswith("parl-ready"):
                (own / entry.name).symlink_to(f"/host{entry}")
