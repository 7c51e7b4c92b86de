"""`parl deploy`, `parl rollback` and `parl agents`, and the builds that deploy themselves."""

import asyncio
import re
import shutil

import pytest
from redis import Redis

import parl
from parl_executor_wasm.building import project, python, rust
from parl_executor_wasm.modules import ModuleStore, check
from parl_executor_wasm.service import deploy_declared
from parl_infra.fleet import FleetConnection
from parl_infra.programs.child import say
from parl_schemas.settings import load_settings
from tests.guest.rust import BUILD_ENVIRONMENT, rust_tool
from tests.harness.fleet import ROOT
from tests.services.executor_wasm import wat
from tests.services.gateway.support import Gateway


def write(folder, **modules):
    for name, data in modules.items():
        (folder / f"{name}.wasm").write_bytes(data)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A project whose agent answers "built"."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parl.toml").write_text('[agents.bot]\nmodule = "bot.wasm"\ntools = []\n')
    write(tmp_path, bot=wat.answering("built"), next=wat.answering("next"))
    return tmp_path


def answer(**keywords):
    return parl.App("tools").run(agent="bot", **keywords).answer


def test_a_running_project_gets_a_canary_a_new_version_and_a_rollback(local, folder):
    gateway = Gateway(local, local.parl("run", "--port=0"))

    def served(**headers):
        return gateway.post({"intent": {}}, headers).outcome()["answer"]

    (first,) = local.parl("agents", "--json").json()["bot"]["versions"]
    canary = local.parl("deploy", "--wasm", "next.wasm", "--version", "2", "--weight", "10")
    assert canary.ends().out == f"Deployed bot 2. New runs go 90% to {first}, 10% to 2.\n"
    assert (served(**{"x-parl-version": "2"}), served(**{"x-parl-version": first})) == (
        "next",
        "built",
    )
    local.parl("deploy", "--version", "2").ends()
    assert served() == "next"
    listed = [line.split()[:3] for line in local.parl("agents").ends().out.splitlines()]
    assert listed == [["bot", "2", "100%"], ["bot", first, "0%"]]
    assert local.parl("rollback").ends().out == f"Rolled bot back. New runs go 100% to {first}.\n"
    assert served() == "built"
    assert local.parl("undeploy", "bot").ends().out == "Removed bot.\n"
    assert local.parl("agents").ends().out == "No agents.\n"


def test_each_kind_of_wrong_file_is_refused_by_name(local, folder):
    write(folder, old=wat.other_abi(7), wasi=wat.with_imports(), text=b"print('hi')\n")
    old, wasi, text = [
        local.parl("deploy", "--wasm", f"{name}.wasm", "--version", "2")
        for name in ("old", "wasi", "text")
    ]
    assert old.error().startswith(
        "old.wasm is for ABI version 7, and this runtime has ABI version 1"
    )
    assert re.match(r"wasi.wasm has imports, and a module may have none: \w+\.\w+", wasi.error())
    assert text.error().startswith("text.wasm is not a WASM module")


def test_outside_a_project_a_first_agent_takes_the_name_of_its_file(local):
    write(local.folder, bot=wat.answering(1), newer=wat.answering(2))

    def deploy(file, *more):
        return local.parl("deploy", "--data-dir=data", f"--wasm={file}.wasm", *more)

    assert deploy("bot", "--version=1").ends().out.startswith("Deployed bot 1.")
    assert deploy("newer", "--version=2", "--tools=a, b").ends().out.startswith("Deployed bot 2.")
    deploy("newer", "--version=1", "--agent=other").ends()
    assert "several agents (bot, other); pass --agent" in deploy("newer", "--version=3").error()
    listed = local.parl("agents", "--data-dir=data", "--json").json()
    assert listed["bot"]["versions"]["2"]["tools"] == ["a", "b"]


def test_a_start_deploys_only_a_build_that_is_new(folder):
    async def deploy():
        async with parl.connect(data_dir=".parl/tools") as client:
            await client.deploy("bot", "next.wasm", version="2")

    assert answer() == "built"
    asyncio.run(deploy())
    assert answer() == "next"
    for built in ("rebuilt", "built"):
        write(folder, bot=wat.answering(built))
        assert answer() == built


async def test_an_old_executor_undoes_no_deployment_and_refills_an_emptied_store(fleet, folder):
    async with FleetConnection.open(load_settings(**fleet.settings), service=True) as link:
        await deploy_declared(link)
        write(folder, bot=wat.answering("newer"))
        await deploy_declared(link)
        newer = link.catalog.known.agents["bot"]
        first = newer.versions[newer.before[0]].module
        with Redis.from_url(fleet.settings["redis"]) as redis:
            assert redis.delete(link.store.key(f"parl:module:{first}:0"))
        write(folder, bot=wat.answering("built"))
        await deploy_declared(link)
        assert link.catalog.known.agents["bot"] == newer
        assert await ModuleStore(link.store).get(first) == wat.answering("built")


async def test_a_run_fails_when_no_executor_runs_agents(fleet, folder):
    await fleet.serve("orchestrator")
    async with fleet.connect(unserved_timeout_ms=400) as client:
        await client.deploy("bot", version="1")
        assert "parl serve executor-wasm" in (await client.run(agent="bot")).error


def test_a_module_is_a_plain_tool_of_a_plan(folder):
    shutil.copy(rust_tool(), "count.wasm")
    (folder / "parl.toml").write_text('[wasm.count]\nmodule = "count.wasm"\nidempotent = true\n')
    outcome = parl.App("tools").run(plan='1. count(text="a b c")\n2. finish($1.words)')
    assert outcome.answer == 3


def test_the_manual_s_agents_build(tmp_path, monkeypatch):
    text = (ROOT / "docs/agents.md").read_text(encoding="utf-8")
    code = dict(re.findall(r"```(python|rust)\n(.*?)```", text, re.DOTALL))
    for name, value in BUILD_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    project.create(tmp_path / "manual", project.Template.RUST_WASM)
    (tmp_path / "manual" / "src" / "lib.rs").write_text(code["rust"])
    (tmp_path / "agent.py").write_text(code["python"])
    for builder, source in ((rust, "manual/Cargo.toml"), (python, "agent.py")):
        builder.build(tmp_path / source, tmp_path / "out.wasm", say)
        assert check((tmp_path / "out.wasm").read_bytes(), source).abi == 1
