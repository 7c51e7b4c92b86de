"""Each way to install, in a clean environment outside the checkout, and on each Python."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from urllib.request import Request, urlopen

import pytest

from scripts.install_tools import PYTHONS
from tests.cli.shell import Command
from tests.guest.rust import BUILD_ENVIRONMENT
from tests.harness.fleet import ROOT

UV = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"]
EXTRAS = ("mcp", "operator", "s3", "similar", "tracing")
# For the dependencies that a new user's first steps don't reach.
AT_THE_LOWEST = [
    "tests/services/executor_http/test_descriptions.py",
    "tests/client/integrations/test_mcp.py::test_over_http_a_token_names_the_tenant_and_its_tools",
    "tests/services/planner/test_endpoints.py",
    "tests/system/secured/test_bucket.py::test_a_wrong_bucket_or_key_is_named",
    "tests/system/secured/test_redis.py::test_a_reshard_loses_no_write_and_no_listener",
    "tests/system/similar/test_embedded.py",
    "tests/system/tracing/test_traces.py"
    "::test_attempts_batches_agents_and_children_are_in_their_runs_traces",
]

pytestmark = pytest.mark.timeout(600)


def run(*words, **options):
    subprocess.run([*map(str, words)], check=True, **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is made from the sdist, as an installer would make it."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--out-dir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def test_the_packages_hold_the_licence_and_the_types_and_no_stray_file(built):
    with zipfile.ZipFile(built["wheel"]) as wheel, tarfile.open(built["sdist"]) as sdist:
        names, sources = wheel.namelist(), sdist.getnames()
        metadata = wheel.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    packages = {name.split("/")[0] for name in names if "dist-info" not in name}
    assert len(packages) == 14 and all(f"{package}/py.typed" in names for package in packages)
    assert "License-Expression: Apache-2.0" in metadata
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert not [n for n in names + sources if re.search(r"/(target|\.parl|\.venv|__pycache__)/", n)]


class User:
    """Somebody who has the environment on their PATH, and nothing of the checkout."""

    def __init__(self, environment, folder):
        self.bin, self.folder, self._commands = environment / "bin", folder, []
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL"))}

    def __call__(self, program, *words, **env):
        command = [str(self.bin / program), *map(str, words)]
        self._commands.append(Command(command, self.folder, self._env | env, ""))
        return self._commands[-1]

    def close(self):
        for command in self._commands:
            command.kill()


def ask_agent(server):
    url = re.search(r"http://\S+", server.prints("is ready").out)[0]
    intent = {"intent": {"city": "beijing", "action": "check_weather"}}
    request = Request(
        f"{url}/agent", json.dumps(intent).encode(), {"Content-Type": "application/json"}
    )
    with urlopen(request) as reply:
        assert json.load(reply)["answer"]["city"] == "beijing"
    with urlopen(url) as page:
        files = re.findall(r'"/?(static/[^"]+)"', page.read().decode())
    assert files and all(urlopen(f"{url}/{file}").read() for file in files)


def stop(server):
    server.process.send_signal(signal.SIGTERM)
    server.ends()


@pytest.mark.parametrize(
    ("source", "python", "template"),
    [
        ("wheel", "3.11", "python-wasm"),
        ("sdist", "3.12", "rust-wasm"),
        ("git", "3.13", "python-wasm"),
    ],
)
def test_a_new_user_gets_from_hello_world_to_a_fleet(built, source, python, template, tmp_path):
    environment = tmp_path / "environment"
    run(*UV, "venv", "--python", PYTHONS[python].require(), environment)
    install = [*UV, "pip", "install", "--python", environment]
    if source == "git":
        run(*install, "pip", "--requirement", ROOT / "pyproject.toml")  # pip would take a minute.
        run(environment / "bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    elif source == "sdist":
        run(*install, built[source])
    else:  # With the oldest version that each range allows.
        wanted = ["--requirement", ROOT / "pyproject.toml", *(f"--extra={e}" for e in EXTRAS)]
        run(*install, "--resolution=lowest-direct", *wanted, built[source])

    (tmp_path / "home").mkdir()
    with closing(User(environment, tmp_path / "home")) as user:
        hello = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
        (user.folder / "hello.py").write_text(hello)
        assert user("python", "hello.py").ends().out == "[12, 25]\n"
        user("parl", "init", "my_agent", "--template", template).ends()
        user.folder /= "my_agent"
        building = user("parl", "build", **BUILD_ENVIRONMENT)
        assert building.process.wait() == 0, building.err
        ask_agent(alone := user("parl", "run", "--port", 0))
        stop(alone)
        ask_agent(fleet := user("parl", "up", PARL_GATEWAY_PORT="0"))
        stop(fleet)
    if source == "wheel":
        run(*install, "pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist", "trustme")
        slice = [environment / "bin/python", "-m", "pytest", "-q", f"--basetemp={tmp_path}/tests"]
        run(*slice, "-p", "no:cacheprovider", *AT_THE_LOWEST, cwd=ROOT)
