"""Gateways as real processes, and a plain HTTP client for them."""

import json
import re
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage

from tests.cli.shell import APP, Shell
from tests.guest.rust import rust_probe
from tests.harness.fleet import Fleet
from tests.harness.waiting import PATIENCE_S

JSON = {"Content-Type": "application/json"}
ECHO = {"do": "echo"}
HOLD = {"do": "call", "tool": "hold", "args": {"value": "let go"}}


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    text: str

    def outcome(self):
        assert self.status == 200, self.text
        return json.loads(self.text)

    def refusal(self, status):
        assert (self.status, self.headers["content-type"]) == (status, "application/json"), (
            self.text
        )
        (key, message), *others = json.loads(self.text).items()
        assert (key, others) == ("error", [])
        return message


def answer_of(connection):
    with closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


class Gateway:
    """`shell` is in its folder, and has its settings."""

    def __init__(self, shell, command):
        self.shell = shell
        self.command = command.prints("is ready")
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+) is ready", command.out)[1])

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)

    def begin(self, body, headers=JSON, method="POST", path="/agent"):
        """Sends a request, and leaves the answer to `answer_of`."""
        connection = self.connect()
        connection.request(method, path, json.dumps(body) if type(body) is dict else body, headers)
        return connection

    def post(self, body, headers=None, path="/agent"):
        return answer_of(self.begin(body, JSON | (headers or {}), path=path))

    def get(self, path, headers=None):
        return answer_of(self.begin(None, headers or {}, "GET", path))

    def hold(self, key):
        """A request whose run has reached a tool that waits for `shell.let_go(key)`."""
        connection = self.begin({"intent": HOLD}, JSON | {"Idempotency-Key": key})
        self.shell.sees("hold", key)
        return connection


def write_project(folder, *agents):
    """Each agent is the probe, and so is the WASM tool `mirror`."""
    module = f"module = {json.dumps(str(rust_probe()))}"
    lines = [f'app = "{APP}"', "[wasm.mirror]", module, "idempotent = true"]
    lines += [f"[agents.{name}]\n{module}" for name in agents]
    (folder / "parl.toml").write_text("\n".join(lines))


@contextmanager
def embedded(folder, **settings):
    with Shell(folder, **settings) as shell:
        yield Gateway(shell, shell.parl("run", "--port=0"))


@contextmanager
def on_kafka(folder, kafka, redis):
    with Fleet(kafka.address, redis.address, folder) as fleet:
        fleet.settings |= {"session_timeout_ms": 10_000, "connect_timeout_ms": 20_000}
        names = ("orchestrator", "executor-python", "executor-wasm")
        for service in [fleet.start(name, wait=False) for name in names]:
            service.wait_ready()
        with Shell(folder, **fleet.settings) as shell:
            yield Gateway(shell, shell.parl("serve", "gateway", "--port=0"))
