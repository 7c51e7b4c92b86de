"""`parl init` and `parl build`, and a new user's path from an empty folder to an answer."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from parl_executor_wasm.building import project
from parl_executor_wasm.building.project import Template
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings
from tests.cli.shell import Shell
from tests.guest.rust import TARGET_DIR, rust_probe
from tests.harness.waiting import PATIENCE_S
from tests.services.gateway.support import ECHO, Gateway

BUILD_PATIENCE_S = 600  # The first build on a machine compiles the SDK.


def curl(printed, gateway, **changes):
    """Runs the command that `parl init` printed, on this gateway's port."""
    *words, body = shlex.split(re.search("curl .*", printed)[0].replace("8080", str(gateway.port)))
    body = json.dumps({"intent": json.loads(body)["intent"] | changes})
    words += [body, "--silent", "--show-error", "--fail", "--noproxy", "*"]
    return json.loads(subprocess.check_output(words, timeout=PATIENCE_S))


def tools_of(outcome):
    return [step["tool"] for step in outcome["steps"].values()]


@pytest.mark.timeout(BUILD_PATIENCE_S + 120)
@pytest.mark.parametrize("template", ["rust-wasm", "python-wasm"])
def test_from_an_empty_folder_to_an_agents_answer(local, template):
    env = {"PYTHONPATH": "", "CARGO_TARGET_DIR": str(TARGET_DIR)}
    printed = local.parl("init", "my_agent", "--template", template, env=env).ends().out
    with Shell(local.folder / "my_agent") as shell:
        build = shell.parl("build", env=env)
        build.process.wait(BUILD_PATIENCE_S)
        assert build.ends().out.startswith("Built my_agent: build/my_agent.wasm, ")
        gateway = Gateway(shell, shell.parl("run", "--debug", "--port=0", env=env))

        cold = curl(printed, gateway)
        assert (cold["status"], tools_of(cold)) == ("SUCCESS", ["weather", "search_shop"])
        assert cold["answer"]["temperature"] < 15 and cold["answer"]["products"]
        warm = curl(printed, gateway, city="singapore")
        assert (warm["status"], tools_of(warm)) == ("SUCCESS", ["weather"])
        wrong = curl(printed, gateway, action="dance")
        assert wrong["status"] == "FAILED" and "dance" in wrong["error"]

        gateway.command.process.send_signal(signal.SIGINT)
        assert re.fullmatch("INFO parl: deploying .*\n", gateway.command.ends().err)
    lines = [line for line in gateway.command.out.splitlines() if cold["request_id"] in line]
    steps = r"step \d (\w+) SUCCESS in \d+ ms, 0 retries, memory \d+\.\d MB"
    assert re.findall(steps, "\n".join(lines)) == ["weather", "search_shop"]
    assert any("| beijing" in line for line in lines) and lines[-1].endswith("run SUCCESS")


def test_the_default_template_runs_its_plan_and_has_no_agent(local):
    assert "parl exec trip.plan" in local.parl("init", "trips").ends().out
    with Shell(local.folder / "trips") as shell:
        build, run = shell.parl("build"), shell.parl("run", "--port=0")
        assert shell.parl("exec", "trip.plan", "--json").json()["answer"] == ["coat", "sun hat"]
        assert build.ends().out.startswith("Nothing to build")
        assert "no agent is deployed" in Gateway(shell, run).post({"intent": ECHO}).refusal(404)


@pytest.mark.parametrize("template", Template)
def test_an_empty_folder_is_filled_in_place_and_named_throughout(tmp_path, template):
    folder = tmp_path / "My-Shop2"
    folder.mkdir()
    before = folder.stat().st_ino
    project.create(folder, template)
    assert folder.stat().st_ino == before
    assert ".parl" in (folder / ".gitignore").read_text()
    texts = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    assert "__NAME__" not in texts and "My-Shop2" in texts


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("full", "is not empty"),
        ("full/notes", "is a file"),
        ("absent/shop", "there is no folder"),
        ("my shop", "can't name a project"),
        ("1shop", "a letter first"),
    ],
)
def test_a_refused_project_leaves_everything_as_it_was(tmp_path, name, fault):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/notes").write_text("mine")
    with pytest.raises(ConfigError, match=fault):
        project.create(tmp_path / name, Template.PYTHON)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["full", "notes"]


def test_build_says_what_it_lacks(local):
    assert "run `parl init`" in local.parl("build").error()
    (local.folder / "parl.toml").write_text(
        '[agents.absent]\nsource = "a.py"\n[agents.odd]\nsource = "parl.toml"\n[agents.bare]\n'
    )
    faults = {
        "absent": "parl.toml: agents.absent: source: there is no file a.py",
        "odd": "give a .py file, or a Cargo.toml or its folder",
        "bare": "no source to build from",
        "absnt": "did you mean absent?",
    }
    for build, fault in [(local.parl("build", name), fault) for name, fault in faults.items()]:
        assert fault in build.error()


def test_a_failed_build_names_the_line_and_keeps_the_module_before(local):
    (local.folder / "parl.toml").write_text('[agents.a]\nsource = "a.py"\nmodule = "out/a.wasm"')
    (local.folder / "a.py").write_text("x = 1\nasync def (\n")
    (local.folder / "out").mkdir()
    (local.folder / "out/a.wasm").write_text("the one before")
    assert re.search(r"a\.py.*\b2\b", local.parl("build").ends(1).err)
    assert [path.read_text() for path in (local.folder / "out").iterdir()] == ["the one before"]


def test_run_refuses_an_unbuilt_agent_and_warns_of_an_edited_one(local):
    (local.folder / "parl.toml").write_text('[agents.a]\nsource = "a.py"\nmodule = "a.wasm"')
    (local.folder / "a.py").touch()
    assert "`parl build`" in local.parl("run", "--port=0").error()
    (local.folder / "a.wasm").write_bytes(rust_probe().read_bytes())
    os.utime(local.folder / "a.wasm", (0, 0))
    run = local.parl("run", "--port=0").prints("ready")
    assert "warning: a.py is newer than a.wasm; run `parl build`" in run.err.splitlines()


@pytest.mark.parametrize("source", [".", "Cargo.toml"])
def test_a_crate_is_stale_once_any_of_its_files_is_edited(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src/parts").mkdir(parents=True)
    for time, name in enumerate(["Cargo.toml", "src/parts/cart.rs", "a.wasm"]):
        (tmp_path / name).touch()
        os.utime(name, (time, time))
    (module,) = project.declared(Settings(agents={"a": {"source": source, "module": "a.wasm"}}))
    assert module.stale() is None
    (tmp_path / "src/parts/cart.rs").touch()
    assert module.stale().startswith("src/parts/cart.rs is newer")
