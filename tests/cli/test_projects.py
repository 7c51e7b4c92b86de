"""`parl init` and `parl build`. tests/system/install takes the agents' templates to an answer."""

import os
import re

import pytest

from parl_executor_wasm.building import project
from parl_executor_wasm.building.project import Template
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings
from tests.cli.shell import Shell
from tests.guest.rust import rust_probe
from tests.services.gateway.support import ECHO, Gateway


def test_the_default_template_runs_its_plan_and_has_no_agent(local):
    assert "parl exec trip.plan" in local.parl("init", "trips").ends().out
    with Shell(local.folder / "trips", fork=True) as shell:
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
