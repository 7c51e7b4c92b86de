"""From the built packages to an agent's answer, outside the checkout.

With test_base.py, they cover each way to install and each version of Python.
"""

import json
import re
import shlex
import signal
import subprocess
import tarfile
import zipfile
from urllib.request import urlopen

import pytest

from parl_infra.extras import EXTRAS, FRAMEWORKS
from tests.guest.rust import BUILD_ENVIRONMENT
from tests.harness.fleet import ROOT
from tests.harness.waiting import PATIENCE_S
from tests.services.gateway.support import Gateway
from tests.system.install.user import User, run

SOURCES = [*ROOT.glob("*/parl*/__init__.py"), *ROOT.glob("services/*/parl*/__init__.py")]
# For the dependencies that a new user's first steps don't reach.
AT_THE_LOWEST = [
    "tests/services/executor_http/test_descriptions.py",
    "tests/client/integrations/test_mcp.py::test_over_http_a_token_names_the_tenant_and_its_tools",
    "tests/services/planner/test_endpoints.py",
    "tests/system/secured/test_bucket.py::test_a_wrong_bucket_or_key_is_named",
    "tests/system/secured/test_redis.py::test_a_reshard_loses_no_write_and_no_listener",
    "tests/system/similar/test_embedded.py::test_a_run_is_found_by_question_argument_or_error",
    "tests/system/similar/test_embedded.py::test_an_unfinished_run_is_indexed_once_for_each_change",
    "tests/system/tracing/test_traces.py"
    "::test_attempts_batches_agents_and_children_are_in_their_runs_traces",
]
RUN_AGENT = """
import os, parl
app = __import__("tools").app if os.path.exists("tools.py") else parl.App("client")
print(app.run(agent="my_agent", intent={"city": "beijing", "action": "check_weather"}).status)
"""

pytestmark = pytest.mark.timeout(900)  # The first build on a machine compiles the SDK.


def test_the_packages_hold_the_licence_and_the_types_and_no_stray_file(built):
    with zipfile.ZipFile(built["wheel"]) as wheel, tarfile.open(built["sdist"]) as sdist:
        names, sources = wheel.namelist(), sdist.getnames()
        metadata = wheel.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    packages = {name.split("/")[0] for name in names if "dist-info" not in name}
    assert packages == {path.parent.name for path in SOURCES}
    assert all(f"{package}/py.typed" in names for package in packages)
    assert "License-Expression: Apache-2.0" in metadata
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert not [n for n in names + sources if re.search(r"/(target|\.parl|\.venv|__pycache__)/", n)]


def curl(printed, gateway, **changes):
    """Runs the command that `parl init` printed, on this gateway's port."""
    *words, body = shlex.split(re.search("curl .*", printed)[0].replace("8080", str(gateway.port)))
    body = json.dumps({"intent": json.loads(body)["intent"] | changes})
    words += [body, "--silent", "--show-error", "--fail", "--noproxy", "*"]
    return json.loads(subprocess.check_output(words, timeout=PATIENCE_S))


def tools_of(outcome):
    return [step["tool"] for step in outcome["steps"].values()]


def init(user, template):
    printed = user.parl("init", "my_agent", "--template", template).ends().out
    user.folder /= "my_agent"
    return printed


def build(user):
    command = user.parl("build", env=BUILD_ENVIRONMENT)
    command.process.wait()
    assert command.ends().out.startswith("Built my_agent: build/my_agent.wasm, ")


def try_template(printed, gateway):
    """Takes each branch of the template's agent, and gives the first run's outcome."""
    cold = curl(printed, gateway)
    assert (cold["status"], tools_of(cold)) == ("SUCCESS", ["weather", "search_shop"])
    assert cold["answer"]["temperature"] < 15 and cold["answer"]["products"]
    assert "beijing" in cold["agent"]["log"]
    warm = curl(printed, gateway, city="singapore")
    assert (warm["status"], tools_of(warm)) == ("SUCCESS", ["weather"])
    wrong = curl(printed, gateway, action="dance")
    assert wrong["status"] == "FAILED" and "dance" in wrong["error"]
    return cold


def test_the_commands_in_the_errors_take_a_base_install_to_a_fleet(built, tmp_path):
    with User(tmp_path, "3.13") as user:
        user.install(built["sdist"])
        assert user.says_hello()
        printed = init(user, "rust-wasm")
        user.follow(user.parl("build").error())
        build(user)
        assert user.python("-c", RUN_AGENT).ends().out == "SUCCESS\n"
        user.follow(user.parl("up").error())
        gateway = Gateway(user, user.parl("up", gateway_port=0))
        try_template(printed, gateway)

        with User(tmp_path / "client", "3.13") as client:  # It gets only the extra `kafka`.
            client.install(built["wheel"])
            client.settings["kafka"] = re.search("PARL_KAFKA=(.*)", gateway.command.out)[1]
            client.follow(client.parl("runs").error())
            assert client.python("-c", RUN_AGENT).ends().out == "SUCCESS\n"

        url = f"http://127.0.0.1:{gateway.port}"
        with urlopen(url) as page:
            files = re.findall(r'"/?(static/[^"]+)"', page.read().decode())
        assert files and all(urlopen(f"{url}/{file}").read() for file in files)
        gateway.command.process.send_signal(signal.SIGTERM)
        gateway.command.ends()


def test_everything_works_with_the_oldest_versions_that_are_allowed(built, tmp_path):
    with User(tmp_path, "3.11") as user:
        # A framework would raise the oldest versions of the other libraries.
        extras = (f"--extra={extra}" for extra in EXTRAS if extra not in FRAMEWORKS)
        wanted = ["--requirement", ROOT / "pyproject.toml", *extras, built["wheel"]]
        user.install("--resolution=lowest-direct", *wanted)
        assert user.says_hello()
        printed = init(user, "python-wasm")
        build(user)
        gateway = Gateway(user, user.parl("run", "--debug", "--port=0"))
        request_id = try_template(printed, gateway)["request_id"]
        gateway.command.process.send_signal(signal.SIGINT)
        assert re.fullmatch("INFO parl: deploying .*\n", gateway.command.ends().err)

    lines = [line for line in gateway.command.out.splitlines() if request_id in line]
    steps = r"step \d (\w+) SUCCESS in \d+ ms, 0 retries, memory \d+\.\d MB"
    assert re.findall(steps, "\n".join(lines)) == ["weather", "search_shop"]
    assert any("| beijing" in line for line in lines) and lines[-1].endswith("run SUCCESS")

    user.install("pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist", "trustme")
    tests = [user.venv / "bin/python", "-m", "pytest", "-q", f"--basetemp={tmp_path}/tests"]
    run(*tests, "-p", "no:cacheprovider", *AT_THE_LOWEST, cwd=ROOT)
