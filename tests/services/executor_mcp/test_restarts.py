"""Servers that die and come back, calls that are cancelled, and shutting down."""

import asyncio
import os

import pytest

from parl_schemas.errors import NotApplied, Refused, ToolError
from tests.harness.waiting import until
from tests.services.executor_mcp.support import Peer, call, failure, is_alive, listed, loaded

pytestmark = pytest.mark.usefixtures("quiet")


def twenty(tool):
    return [asyncio.create_task(call(tool, n=n)) for n in range(20)]


async def all_but_the_first_succeed(calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(results[0], asyncio.CancelledError)
    assert [result["args"]["n"] for result in results[1:]] == list(range(1, 20))


async def test_a_restart_between_calls_costs_no_attempt(peer):
    async with peer.tools() as tools:
        for name in ("write", "read", "write"):
            await peer.restart()
            await call(tools[name])
    assert peer.did == ["call write", "call read", "call write"]
    assert len(peer.pids) == 4


@pytest.mark.parametrize(
    ("transport", "protocol"), [("stdio", "auto"), ("http", "auto"), ("http", "legacy")]
)
async def test_a_server_on_the_sdk_may_restart_and_die(tmp_path, transport, protocol):
    async with Peer(tmp_path, "shop", transport) as shop, shop.tools(protocol=protocol) as tools:
        await call(tools["book"], room="1")
        await shop.restart()
        await call(tools["book"], room="2")
        # The SDK's own client would answer this by sending the call again.
        assert type(await failure(call(tools["ask"]))) is ToolError
        assert type(await failure(call(tools["crash"]))) is ToolError
    assert shop.did == ["book 1", "book 2", "ask", "crash"]


@pytest.mark.parametrize("status", [404, 400])
async def test_writes_that_all_find_their_session_gone_all_run_once(remote, status):
    remote.script(forgotten=status)
    async with remote.tools() as tools:
        await remote.restart()
        await asyncio.gather(*twenty(tools["write"]))
    assert remote.did == ["call write"] * 20


@pytest.mark.parametrize("status", [404, 400])
async def test_the_same_status_in_a_live_session_does_not_repeat_a_write(remote, status):
    async with remote.tools() as tools:
        assert type(await failure(call(tools["write"], status=status))) is ToolError
        await call(tools["read"])
    assert remote.did == [f"status {status}", "call read"]


async def test_a_call_waits_for_a_server_that_is_restarting(remote):
    async with loaded({"s": remote.table}, connect_timeout_ms=60_000) as tools:
        remote.kill()
        write = asyncio.create_task(call(tools["write"]))
        await asyncio.wait([write], timeout=0.2)
        await remote.start()
        await write
    assert remote.did == ["call write"]


async def test_a_server_that_stays_down_has_applied_nothing(peer, monkeypatch):
    async with loaded({"s": peer.table}, connect_timeout_ms=60_000) as tools:
        (peer.folder / "broken").touch()
        peer.kill()
        with monkeypatch.context() as patch:
            if peer.is_http:  # Only this call is to give up soon.
                patch.setattr(tools["write"]._server, "_connect_s", 0.5)
            error = await failure(call(tools["write"]))
        assert type(error) is NotApplied
        assert ("can't be reached" if peer.is_http else "the database is gone") in str(error)
        (peer.folder / "broken").unlink()
        await peer.start()
        await call(tools["write"])
    assert peer.did == ["call write"]


async def test_a_slow_restart_does_not_put_a_write_in_doubt(puppet):
    async with puppet.tools() as tools:
        (puppet.folder / "slow").touch()
        puppet.kill()
        await until(lambda: not is_alive(puppet.pids[0]))
        assert type(await failure(call(tools["write"], timeout_ms=200))) is NotApplied
    assert puppet.did == [] and not any(map(is_alive, puppet.pids))


async def test_a_write_in_flight_is_not_sent_again(peer):
    async with peer.tools() as tools:
        assert type(await failure(call(tools["write"], die=True))) is ToolError
        if peer.is_http:
            await peer.restart()
        await call(tools["read"])
    assert peer.did == ["call write", "call read"]


async def test_a_write_whose_stream_cannot_be_resumed_is_in_doubt(remote):
    async with remote.tools() as tools:
        assert type(await failure(call(tools["write"], die=True, resumable=True))) is ToolError


async def test_a_tool_that_the_restarted_server_lacks_is_refused(peer):
    async with peer.tools() as tools:
        peer.script(listed("read"))
        await peer.restart()
        assert type(await failure(call(tools["write"]))) is Refused
    assert peer.did == []


async def test_twenty_first_calls_with_one_cancelled(peer):
    async with peer.tools() as tools:
        (peer.folder / "busy").touch()
        calls = twenty(tools["write"])
        await until(lambda: len(peer.did) == 20)
        calls[0].cancel()
        (peer.folder / "busy").unlink()
        await all_but_the_first_succeed(calls)
    assert len(peer.pids) == 1
    assert peer.is_http or not is_alive(peer.pids[0])


async def test_twenty_calls_while_reconnecting_with_the_one_that_began_it_cancelled(peer):
    async with peer.tools() as tools:
        (peer.folder / "slow").touch()
        await peer.restart()
        calls = twenty(tools["write"])
        await until(lambda: len(list(peer.folder.glob("greeted.*"))) == 2)
        calls[0].cancel()
        (peer.folder / "slow").unlink()
        await all_but_the_first_succeed(calls)
    assert len(peer.pids) == 2 and len(peer.did) == 19
    assert peer.is_http or not any(map(is_alive, peer.pids))


async def test_warming_reconnects(puppet):
    async with puppet.tools() as tools:
        assert tools["read"].spec.warms
        await tools["read"].warm()
        assert len(puppet.pids) == 1
        puppet.kill()

        async def warmed():
            await tools["read"].warm()
            return len(puppet.pids) == 2

        await until(warmed)
        await call(tools["read"])
    assert len(puppet.pids) == 2


async def test_shutting_down_ends_calls_in_flight_and_leaves_nothing(peer):
    before = asyncio.all_tasks()
    loading = peer.tools()
    tools = await asyncio.create_task(loading.__aenter__())
    (peer.folder / "busy").touch()
    calls = twenty(tools["write"])
    await until(lambda: len(peer.did) == 20)
    await asyncio.create_task(loading.__aexit__(None, None, None))
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {ToolError}
    assert type(await failure(call(tools["write"]))) is NotApplied
    await tools["write"].warm()
    assert len(peer.pids) == 1 and (peer.is_http or not is_alive(peer.pids[0]))
    await until(lambda: asyncio.all_tasks() <= before | {asyncio.current_task()})


async def test_a_server_that_will_not_stop_is_killed(puppet, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.05)
    monkeypatch.setattr("mcp.client.stdio.FORCE_KILL_TIMEOUT", 0.05)
    puppet.script(stubborn=True)
    async with puppet.tools():
        assert os.getsid(puppet.pids[0]) != os.getsid(0)
    assert not is_alive(puppet.pids[0])


@pytest.mark.parametrize(("status", "code"), [(404, -32601), (400, -32020), (400, -32022)])
async def test_an_error_that_a_tool_may_have_passed_on_leaves_a_write_in_doubt(
    remote, status, code
):
    remote.script(listed("write"), stateless=True)
    await remote.restart()
    reply = {"error": {"code": code, "message": "from the next server"}}
    async with remote.tools() as tools:
        assert (
            type(await failure(call(tools["write"], with_status=status, reply=reply))) is ToolError
        )
    assert remote.did == ["call write"]
