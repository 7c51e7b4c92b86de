"""The install with no extra, by pip from Git: what it weighs, what it runs and what it refuses."""

import re
import socket
import tomllib
from importlib.metadata import distributions, packages_distributions

import pytest

from parl.testing import ScriptedModel
from parl_infra.extras import EXTRAS, FRAMEWORKS
from tests.harness.fleet import ROOT
from tests.services.executor_wasm import wat
from tests.system.install.user import User

# Prints the error that each set-up gives, in the library.
LIBRARY = """
import sys, parl, parl.stack, parl.testing
from hello import app

url = f"http://{sys.argv[1]}"
for settings in [
    {"kafka": sys.argv[1]},
    {"http": {"a": {"url": url}}},
    {"webhooks": {"a": {"url": url, "secret": "$SECRET"}}},
    {"mcp": {"a": {"url": url}}},
    {"wasm": {"a": {"idempotent": True}}},
    {"agents": {"a": {"module": "a.wasm"}}},
    {"otlp_url": url},
    {"embedder": "local"},
]:
    try:
        app.run(plan="1. finish(1)", **settings)
    except parl.ConfigError as error:
        print(error)
print(app.run(code="1").error)
"""

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with User(tmp_path_factory.mktemp("base"), "3.12") as user:
        user.install("pip", "--requirement", ROOT / "pyproject.toml")  # pip is slow at these.
        user.python("-m", "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}").ends()
        (user.folder / "a.wasm").write_bytes(wat.answering(1))
        assert user.says_hello()
        yield user


@pytest.fixture
def address():
    """For the settings that name a server. Nothing gets as far as connecting."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def extras_named(advice):
    pattern = r"[^\n]+ needs the extras? [^;]+; run: \S+ -m pip install 'parl-runtime\[(.*)\]'"
    return re.fullmatch(pattern, advice)[1]


def test_it_has_at_most_35_packages_and_60_mb(user):
    site = str(next(user.venv.glob("lib/*/site-packages")))
    found = [each for each in distributions(path=[site]) if each.name != "pip"]
    assert len(found) <= 35
    assert sum(file.size or 0 for each in found for file in each.files) <= 60e6


def test_it_runs_plans_and_questions_from_the_command_line(user):
    with ScriptedModel('1. weather("Oslo")\n2. join()', "Cold.", "OK") as model:
        asked = user.parl("ask", "How is Oslo?", app="hello", **model.settings)
        assert asked.ends().out.endswith("\nCold.\n")
        doctor = user.parl("doctor", app="hello", **model.settings)
        others = [user.parl(*words) for words in (["--help"], ["version"], ["init", "a"], ["runs"])]
        assert user.exec('1. weather("Rome")', app="hello").ends().out.endswith('{"temp": 25}\n')
        assert "scripted answers" in doctor.ends().out
    expected = ("Commands:", "wasmtime not installed", "Created a", "SUCCESS")
    assert all(text in command.ends().out for text, command in zip(expected, others, strict=True))


def test_a_command_names_the_extras_that_it_lacks(user, address):
    needs = {
        "run": "server",
        "token": "server",
        "prepare": "wasm",
        "up": "server,wasm",
        "mcp": "mcp,server",
        "serve planner": "server",
        "serve operator": "operator",
        f"runs --kafka {address}": "kafka",
        f"grow 8 --kafka {address}": "kafka",
        "deploy --wasm a.wasm --version 1 --data-dir data": "wasm",
    }
    doctor = user.parl("doctor", "--json", "--kafka", address)
    started = {words: user.parl(*words.split()) for words in needs}
    assert {words: extras_named(command.error()) for words, command in started.items()} == needs
    assert extras_named(doctor.json(1)[0]["text"]) == "kafka"


def test_the_library_names_the_extra_that_it_lacks(user, address):
    errors = user.python("-c", LIBRARY, address).ends().out.splitlines()
    expected = ["kafka", "http", "http", "mcp", "wasm", "wasm", "tracing", "similar", "wasm"]
    assert list(map(extras_named, errors)) == expected


def test_the_modules_that_are_checked_for_are_those_that_each_extra_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared, owners = project["optional-dependencies"], packages_distributions()

    def installs(extra):
        for line in declared[extra]:
            name, inner = re.match(r"([\w-]+)(?:\[(.*?)\])?", line).groups()
            if name == project["name"]:
                yield from (each for part in inner.split(",") for each in installs(part))
            else:
                yield name

    assert EXTRAS.keys() == declared.keys() - {"all", "bench", "dev", "fuzz"}
    for extra, modules in EXTRAS.items():
        names = set(installs(extra))
        providers = [{name.lower().replace("_", "-") for name in owners[m]} for m in modules]
        assert all(names & each for each in providers) and names <= set().union(*providers), extra
        assert (names <= set(installs("all"))) != (extra in FRAMEWORKS)
