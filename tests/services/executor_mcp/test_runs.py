"""Plans over MCP tools, on both hosts and from the command line."""

import json
import os
import signal
import subprocess
import sys

import pytest

import parl
from tests.harness.fleet import PARL, environment
from tests.harness.waiting import PATIENCE_S, statuses, until
from tests.services.executor_mcp.support import READ, Peer, is_alive, listed

UNDO = {"undo": "unbook", "undo_args": {"id": "output.id"}}


@pytest.fixture
def shop(tmp_path):
    return Peer(tmp_path, "shop")


async def test_a_published_server_feeds_a_python_tool(host, app):
    @app.tool(idempotent=True)
    async def clock(moment: str) -> str:
        return moment[11:16]

    plan = (
        '1. convert_time("UTC", "12:00", "Asia/Tokyo")\n'
        "2. clock($1.target.datetime)\n"
        "3. finish([$2, $1.time_difference])"
    )
    time = {"command": [sys.executable, "-m", "mcp_server_time"]}
    async with host.serve(app, mcp={"time": time}) as client:
        assert (await client.run(plan=plan)).answer == ["21:00", "+9.0h"]
        step = (await client.run(plan='1. get_current_time("Mars/Olympus")')).steps[1]
    assert (step.status, step.attempts) == ("FAILED", 1) and "Invalid timezone" in step.error


async def test_batches_undos_and_a_write_in_flight(host, app, shop):
    """One test, as a server on the SDK takes a second to start."""
    tools = {
        "price": {"batch": {"tool": "prices", "argument": "items"}, "max_concurrency": 1},
        "book": UNDO,
        "crash": {"retries": 5},
        "unbook": {"retries": 0},
    }
    async with host.serve(app, mcp={"shop": shop.table | {"tools": tools}}) as client:
        items = ["x" * n for n in range(1, 12)]
        items[5] = "nothing"
        plan = "\n".join(f"{n}. price({item!r})" for n, item in enumerate(items, 1))
        steps = dict((await client.run(plan=plan)).steps)
        assert "no such item" in steps.pop(6).error
        assert all(step.output == 100 * n for n, step in steps.items())
        assert shop.did[0].startswith("prices")
        before = len(shop.did)

        outcome = await client.run(plan='1. book("12")\n2. crash() after $1')
    assert statuses(outcome) == {1: "UNDONE", 2: "UNKNOWN"}
    assert shop.did[before:] == ["book 12", "crash", "unbook b-12"]
    assert len(shop.pids) == 2 and not any(map(is_alive, shop.pids))


@pytest.fixture
def interruptible():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
async def test_the_terminals_ctrl_c_leaves_the_server_there_for_undos(shop, tmp_path):
    (tmp_path / "plan").write_text('1. book("12")\n2. wait() after $1')
    (tmp_path / "parl.toml").write_text(
        f"[mcp.shop]\ncommand = {json.dumps(shop.table['command'])}\n"
        '[mcp.shop.tools.book]\nundo = "unbook"\nundo_args = { id = "output.id" }\n'
        '[mcp.shop.tools.hold]\nname = "wait"\nidempotent = true\n'
    )
    with subprocess.Popen(
        [*PARL, "exec", "plan"],
        cwd=tmp_path,
        env=environment({}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        try:
            await until(lambda: "hold" in shop.did or command.poll() is not None)
            os.killpg(command.pid, signal.SIGINT)  # As a terminal does.
            _, errors = command.communicate(timeout=PATIENCE_S)
        finally:
            command.kill()
    assert command.returncode == 130 and "Traceback" not in errors, errors
    assert shop.did == ["book 12", "hold", "unbook b-12"]
    assert len(shop.pids) == 1 and not is_alive(shop.pids[0])


@pytest.mark.parametrize(("found", "status"), [({"id": 7}, "SUCCESS"), ({"id": None}, "UNKNOWN")])
async def test_a_write_whose_server_died_is_looked_up_by_another_tool(app, puppet, found, status):
    puppet.script(listed("pay", "die", "reply"), listed("find", "reply", **READ))
    table = puppet.table | {"tools": {"pay": {"verify_with": "find"}}}
    reply = json.dumps({"result": {"content": [], "structuredContent": found}})
    async with parl.connect(app, data_dir=":memory:", mcp={"s": table}) as client:
        step = (await client.run(plan=f"1. pay(die=true, reply={reply})")).steps[1]
    assert (step.status, puppet.did) == (status, ["call pay", "call find"])
    assert step.output == (found if status == "SUCCESS" else None)
