"""The embedded host's folder: who resumes its runs, who can read it, and a disk that fills up."""

import asyncio
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import parl
from parl.connecting import open_client
from parl_infra.sqlite.database import Mode
from tests.harness.fleet import environment
from tests.harness.waiting import until


@pytest.fixture
def made(app):
    made = []

    @app.tool(idempotent=True)
    async def wait():
        await until(lambda: "go" in made)

    app.add(lambda: made.append("paid"), name="pay", idempotent=False)
    app.add(lambda: None, name="quick", idempotent=True)
    return made


PLAN = "1. wait()\n2. pay() after $1"


@pytest.mark.parametrize("opened", ["later", "before", "blocking"])
async def test_a_client_with_the_app_resumes_its_orphans(app, made, tmp_path, opened):
    async def orphan():
        async with parl.connect(app, data_dir=tmp_path) as client:
            await client.submit(plan=PLAN)
        made.append("go")

    if opened != "before":
        await orphan()
    if opened == "blocking":
        with parl.connect_blocking(app, data_dir=tmp_path):
            await until(lambda: "paid" in made)
    else:
        async with parl.connect(app, data_dir=tmp_path):
            if opened == "before":
                await orphan()
            await until(lambda: "paid" in made)
    assert made == ["go", "paid"]


async def test_a_script_and_another_app_leave_them_alone(app, made, tmp_path):
    async with open_client(app, {"data_dir": tmp_path}) as client:
        run = await client.submit(plan=PLAN)
    made.append("go")
    app.run(plan="1. quick()", data_dir=tmp_path)
    await asyncio.to_thread(app.run, plan="1. quick()", data_dir=tmp_path)
    async with parl.connect(parl.App("other"), data_dir=tmp_path) as client:
        story = (await (await client.get(run.request_id)).replay()).story
    assert "resumed" not in str(story) and made == ["go"]


def readable_by_others(folder):
    paths = [folder, *folder.rglob("*")]
    return sorted(p.name for p in paths if stat.S_IMODE(p.stat().st_mode) & 0o077)


async def test_what_it_stores_is_its_owners_alone(app, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = Path(".parl")
    for _ in range(2):  # New, and then as an earlier release left it.
        async with parl.connect(app, embedder="local") as client:
            await client.run("Quick?", plan="1. quick()\n2. finish(1)")
            assert readable_by_others(root) == []
        for path in (root, *root.rglob("*")):
            path.chmod(0o755)
    tmp_path.chmod(0o755)
    async with parl.connect(app, data_dir="."):
        files = [name for name in readable_by_others(tmp_path) if name == tmp_path.name]
        assert files and not stat.S_IMODE(Path("journal.sqlite").stat().st_mode) & 0o077


async def test_every_commit_is_synced(app, tmp_path):
    def pragmas(db):
        return [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("synchronous", "fullfsync")]

    async with parl.connect(app, data_dir=tmp_path) as client:
        assert await client.transport.engine._database.run(pragmas, Mode.WRITE) == [2, 1]


def test_a_client_goes_on_once_a_full_disk_has_room(tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=8m none disk && exec "$0" -m tests.system.crashes.full_disk'
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable]
    ended = subprocess.run(
        command, cwd=tmp_path, env=environment({}), capture_output=True, timeout=90
    )
    assert ended.returncode == 0, ended.stderr.decode()
