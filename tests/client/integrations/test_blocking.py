"""The blocking client, in the places that it is for."""

import inspect
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import parl
from tests.cli.conftest import ctrl_c_works  # noqa: F401
from tests.cli.shell import APP, Shell
from tests.harness.fleet import Fleet

TEA = '1. shop.price("tea")\n2. finish($1.cents)'


@pytest.fixture
def client(app, calls, tmp_path):
    with parl.connect_blocking(app, data_dir=tmp_path) as client:
        yield client


@pytest.mark.parametrize("pair", [(parl.Client, parl.BlockingClient), (parl.Run, parl.BlockingRun)])
def test_the_blocking_client_has_every_method_of_the_async_one(pair):
    wanted, found = ({n for n, _ in inspect.getmembers(kind) if n[0] != "_"} for kind in pair)
    assert wanted <= found


def test_a_run_is_followed_approved_and_listed(client):
    run = client.submit(plan=iter(["1. ref", 'und("4242")']), request_id="r")
    with pytest.raises(TimeoutError):
        run.result(timeout=0.01)
    for event in client.get("r").events():
        if event.status == "WAITING":
            run.approve(event.step)
    assert (run.result().answer, event.kind) == ("refunded", "end")
    assert client.rerun(run, from_step=1).result().answer == "refunded"
    assert [summary.status for summary in client.runs()] == ["SUCCESS"] * 2
    with pytest.raises(parl.UnknownRun):
        client.get("nothing")


def test_closing_wakes_a_thread_that_waits(client):
    run = client.submit(plan='1. refund("4242")')
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run.result)
        client.close()
    for use in (waiting.result, run.status, client.runs):
        with pytest.raises(parl.ParlError, match="closed"):
            use()


def test_after_a_failure_it_connects_again(app, calls, tmp_path):
    (tmp_path / "data").touch()
    with parl.connect_blocking(app, data_dir=tmp_path / "data") as client:
        with pytest.raises(parl.ParlError):
            client.run(plan=TEA)
        (tmp_path / "data").unlink()
        assert client.run(plan=TEA).answer == 450

        async def crash(engine):
            engine.transport.replies.close(OSError("the disk is full"))

        client._wait(crash)
        assert client.run(plan=TEA).answer == 450


def test_flasks_threads_share_one(client, calls):
    from flask import Flask

    site = Flask(__name__)
    site.get("/<int:n>")(lambda n: client.run(plan=f"1. charge({n})", request_id=f"r{n}").answer)
    with ThreadPoolExecutor(8) as pool:
        pages = list(pool.map(lambda n: site.test_client().get(f"/{n % 10}").text, range(40)))
    assert pages == [f"charged {n % 10}" for n in range(40)] and sorted(calls) == list(range(10))


DJANGO = """
import django, parl
from django.conf import settings
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.urls import path

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DATABASES={"default": database})
django.setup()
app = parl.App("site")

@app.tool(idempotent=True)
def count() -> int:
    return connection.cursor().execute("select 6 * 7").fetchone()[0]

client = parl.connect_blocking(app)
urlpatterns = [path("", lambda request: HttpResponse(client.run(plan="1. count()").answer))]
print(Client().get("/").content.decode())
"""


def test_a_django_view_uses_the_database_and_the_exit_closes_the_client(tmp_path):
    with Shell(tmp_path) as shell:
        done = shell.python("-c", DJANGO).ends()
        assert (done.out, done.err) == ("42\n", "")
        assert [run["status"] for run in shell.parl("runs", "--json").json()] == ["SUCCESS"]
    assert not (tmp_path / ".parl/site/journal.sqlite-wal").exists()


FORKING = """
import os, parl
from tests.cli.shop import app

client = parl.connect_blocking(app)
print(client.run(plan='1. price("tea")').answer, flush=True)
if not os.fork():
    try:
        print(client.run(plan='1. price("tea")').answer)
    except parl.ConfigError as error:
        print(error)
else:
    assert os.wait()[1] == 0
    print(client.run(plan='1. price("tea")').answer)
"""


def test_after_a_fork_a_fleets_client_connects_again_and_an_embedded_one_refuses(fleet: Fleet):
    for service in [
        fleet.start(s, wait=False, app=APP) for s in ("orchestrator", "executor-python")
    ]:
        service.wait_ready()
    with Shell(fleet.directory) as shell:
        remote, local = shell.python("-c", FORKING, **fleet.settings), shell.python("-c", FORKING)
        assert remote.ends().out.split() == ["450"] * 3
        assert "was used before a fork" in local.ends().out.splitlines()[1]


async def test_app_run_works_inside_a_running_loop(app, calls, tmp_path):
    assert app.run(plan=TEA, data_dir=tmp_path).answer == 450


NOTEBOOK = """
import asyncio, parl
app = parl.App("notebook")

@app.tool(idempotent=True)
async def slow():
    print("started", flush=True)
    await asyncio.Event().wait()

async def cell():
    try:
        app.run(plan="1. slow()")
    except KeyboardInterrupt:
        print("interrupted")

asyncio.new_event_loop().run_until_complete(cell())
"""


def test_interrupting_a_notebooks_cell_cancels_its_run(tmp_path):
    with Shell(tmp_path) as shell:
        cell = shell.python("-c", NOTEBOOK).prints("started")
        cell.process.send_signal(signal.SIGINT)
        assert cell.ends().out.endswith("interrupted\n")
        assert [run["status"] for run in shell.parl("runs", "--json").json()] == ["CANCELLED"]


def test_an_async_tool_that_would_deadlock_is_told_so(app):
    client = parl.connect_blocking(app, data_dir=":memory:")

    @app.tool(idempotent=True, retries=0)
    async def nested():
        client.runs()

    with client:
        assert "can't use the blocking client" in client.run(plan="1. nested()").error
