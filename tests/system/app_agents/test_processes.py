"""Real processes: the command line, kills, and waits that outlast `retention_ms`."""

import asyncio
import json

import redis as redis_client

import parl
from parl_infra.tasks import now_ms
from tests.cli.shell import Shell
from tests.harness.waiting import until
from tests.system.app_agents import served
from tests.system.app_agents.shop import waits

APP = "tests.system.app_agents.served:app"
SHORT = {"retention_ms": 1000}


def effects(folder):
    path = folder / "effects.txt"
    return path.read_text().splitlines() if path.exists() else []


async def pass_retention():
    until_ms = now_ms() + 2 * SHORT["retention_ms"] + 500
    await until(lambda: now_ms() > until_ms)


def test_the_command_line_lists_checks_and_sends(tmp_path, monkeypatch):
    async def begin():
        async with parl.connect(served.app) as client:
            await waits(await client.submit(agent="order", request_id="o-1"))

    monkeypatch.chdir(tmp_path)
    with Shell(tmp_path, fork=True) as shell:
        listed = shell.parl("agents", "--app", APP).ends().out
        assert (
            'in the app served; "0 9 * * *", next at 20' in listed and "T09:00:00+05:30" in listed
        )
        asyncio.run(begin())
        assert shell.parl("agents", "--json").json()["daily"]["next"].endswith("T09:00:00+05:30")
        assert 'parl.receive(name="go") waits for a message' in shell.parl("show", "o-1").ends().out
        assert shell.parl("replay", "o-1", "--app", APP).ends().out.endswith("fits the run.\n")

        (tmp_path / "version.txt").write_text("6")
        check = shell.parl("replay", "o-1", "--app", APP, "--json").json(1)["check"]
        assert check["fits"] is False and "charge(cents=6, size=700000)" in check["cause"]
        assert "is not JSON" in shell.parl("send", "o-1", "go", "yes").error()
        assert "No process has this run" in shell.parl("send", "o-1", "go", "true").ends().out
        again = ("send", "o-1", "other", "--message-id", "m", "--app", APP)
        assert "does not fit this run" in shell.parl(*again).ends().out

        (tmp_path / "version.txt").unlink()
        assert ": SUCCESS" in shell.parl(*again).ends().out
        assert "has ended SUCCESS" in shell.parl("send", "o-1", "go").error()
    assert effects(tmp_path) == ["large", "charge 5 700000", "charge 1 700000"]


async def test_an_embedded_run_waits_for_longer_than_the_retention(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with parl.connect(served.app, **SHORT) as client:
        for id in ("yes", "no"):
            await waits(await client.submit(agent="order", request_id=id))
        await pass_retention()
    async with parl.connect(served.app, **SHORT) as client:
        assert len(await client.runs(status="WAITING")) == 2
        await finish(client, tmp_path)


async def finish(client, folder):
    for id, status in (("yes", "SUCCESS"), ("no", "FAILED")):
        run = await client.submit(agent="order", request_id=id)
        assert (await run.check(served.app)).fits
        await run.send("go", id == "yes")
        assert (await run.result()).status == status
    assert effects(folder) == ["large", "charge 5 700000"] * 2 + ["charge 1 700000", "refund 5"]


async def test_on_kafka_it_outlasts_its_log_its_ledger_entries_and_its_processes(fleet):
    names = ("orchestrator", "executor-python")
    first = await fleet.serve(*names, app=APP, **SHORT)
    store = redis_client.from_url(fleet.settings["redis"])
    async with fleet.connect() as client:
        for id in ("yes", "no"):
            await waits(await client.submit(agent="order", request_id=id))
        await pass_retention()
        for kind in ("blob", "write"):  # As Redis does once they are past their time.
            assert store.delete(*store.keys(f"{fleet.settings['topic_prefix']}:*:{kind}:*"))

        async def both_are_listed():
            return [run.request_id for run in await client.runs(status="WAITING")] == ["no", "yes"]

        await until(both_are_listed)
        for service in first:
            await asyncio.to_thread(service.stop)
        await fleet.truncate(fleet.topics.runs)
        await fleet.serve(*names, app=APP, retention_ms=60_000)
        await finish(client, fleet.directory)


async def test_two_executors_start_one_run_a_tick_and_one_goes_on_when_the_other_dies(fleet):
    ticking = {"app": APP.replace(":app", ":ticking")}
    _, victim, _ = await fleet.serve("orchestrator", *["executor-python"] * 2, **ticking)
    await until(lambda: len(effects(fleet.directory)) >= 2)
    victim.kill()
    count = len(effects(fleet.directory)) + 2
    await until(lambda: len(effects(fleet.directory)) >= count)
    ticks = effects(fleet.directory)
    assert ticks == sorted(set(ticks)) and ticks[0].startswith("tick@20")
    with Shell(fleet.directory, fork=True, **fleet.settings) as shell:
        listed = await asyncio.to_thread(shell.parl("agents", "--json").ends)
    assert json.loads(listed.out)["tick"]["next"].endswith("+00:00")
