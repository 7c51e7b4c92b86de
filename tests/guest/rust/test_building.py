"""From the template to a module, and what a build says when it can't make one."""

import runpy
import shutil
import tomllib

import pytest

from parl_executor_wasm import binary
from parl_executor_wasm.building import rust
from parl_executor_wasm.building.project import Template, create
from parl_schemas.errors import ParlError
from tests.guest.rust import BUILD_ENVIRONMENT
from tests.guest.rust.driver import Program, ok


@pytest.fixture(scope="module", autouse=True)
def shared_build():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in BUILD_ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a project") / "shop-keeper"
    create(folder, Template.RUST_WASM)
    return folder


async def test_the_template_builds_cleanly_and_shops_only_in_the_cold(project, tmp_path, capfd):
    shutil.rmtree(project / ".parl")  # As in a fresh clone.
    rust.build(project / "Cargo.toml", tmp_path / "new" / "agent.wasm", print)
    assert "warning" not in capfd.readouterr().err
    program = Program(tmp_path / "new" / "agent.wasm")
    tools = runpy.run_path(project / "tools.py")
    allowed = tomllib.loads((project / "parl.toml").read_text())["agents"][project.name]["tools"]

    async def report(city):
        agent, used = program.start({"city": city, "action": "check_weather"}), []
        while (command := agent.commands[-1])["op"] == "call":
            used.append(command["tool"])
            agent.answer(ok(command["id"], await tools[command["tool"]](**command["args"])))
        return agent.output, used

    cold, used = await report("beijing")
    assert used == allowed == ["weather", "search_shop"]
    assert list(cold) == ["city", "temperature", "advice", "products"]
    assert cold["temperature"] < 15
    assert set(cold["products"][0]) == {"name", "price"}
    warm, used = await report("singapore")
    assert (warm["products"], used) == ([], ["weather"])
    assert "unknown action" in program.start({"city": "rome", "action": "fly"}).error
    assert program.start({"city": "rome"}).error == "cannot read the intent: missing field `action`"


def test_a_misused_attribute_says_what_it_needs_and_the_old_module_stays(project, tmp_path, capfd):
    misuses = {
        "#[parl::agent] fn a(_: u8) {}": "#[parl::agent] needs an `async fn`",
        "#[parl::tool] async fn b(_: u8) {}": "#[parl::tool] needs a plain `fn`",
        "#[parl::agent] async fn c() {}": "needs a function with one argument",
        "#[parl::tool(fast)] fn d(_: u8) {}": "takes no options",
        "#[parl::agent] struct E;": "goes on a function",
    }
    # The copy keeps the files' times, so cargo does not compile the SDK again.
    broken = shutil.copytree(project, tmp_path / "broken")
    (broken / "src" / "lib.rs").write_text("\n".join(misuses))
    out = tmp_path / "agent.wasm"
    out.write_bytes(b"old")
    with pytest.raises(ParlError, match="cargo could not build"):
        rust.build(broken / "Cargo.toml", out, print)
    errors = capfd.readouterr().err
    assert [words for words in misuses.values() if words not in errors] == []
    assert out.read_bytes() == b"old"


def bare_crate(folder, crate_type, source=""):
    folder.mkdir(exist_ok=True)
    (folder / "lib.rs").write_text(source)
    (folder / "Cargo.toml").write_text(
        '[package]\nname = "bare"\nedition = "2024"\n[workspace]\n'
        f'[lib]\npath = "lib.rs"\ncrate-type = ["{crate_type}"]\n'
    )
    return folder / "Cargo.toml"


def test_a_crate_that_is_no_cdylib_is_told_so(tmp_path):
    with pytest.raises(ParlError, match=r'crate-type = \["cdylib"\]'):
        rust.build(bare_crate(tmp_path, "lib"), tmp_path / "out.wasm", print)


def test_projects_of_one_name_that_share_a_target_folder_get_their_own_modules(tmp_path):
    manifests = {
        name: bare_crate(tmp_path / name, "cdylib", f"#[unsafe(no_mangle)] fn {name}() {{}}")
        for name in ("left", "right")
    }
    for name in ("left", "right", "left"):
        rust.build(manifests[name], tmp_path / "out.wasm", print)
        sections = binary.read_sections((tmp_path / "out.wasm").read_bytes())
        exports = binary.entries(sections, binary.Id.EXPORT, binary.Reader.export)
        assert name in [export.name for export in exports]


def test_a_missing_manifest_is_named(tmp_path):
    with pytest.raises(ParlError, match=r"cannot read .*Cargo\.toml"):
        rust.build(tmp_path / "Cargo.toml", tmp_path / "out.wasm", print)


def test_installing_the_sdk_again_touches_only_what_differs(tmp_path):
    rust.install_sdk(tmp_path)
    source = tmp_path / ".parl/sdk/rust/parl/src"
    untouched = (source / "lib.rs").stat()
    (source / "call.rs").write_text("edited")
    (source / "retired.rs").touch()
    rust.install_sdk(tmp_path)
    assert (source / "call.rs").read_bytes() == (rust.SDK / "parl/src/call.rs").read_bytes()
    assert not (source / "retired.rs").exists()
    assert (source / "lib.rs").stat().st_mtime_ns == untouched.st_mtime_ns
