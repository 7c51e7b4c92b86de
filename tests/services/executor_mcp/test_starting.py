"""Reaching a server, what it is given from the environment, and why a start fails."""

import asyncio
import logging
import shlex
import sys

import pytest

from parl.stack.ports import free_port
from parl_executor_mcp.loading import load
from parl_schemas.errors import ConfigError, Unreachable
from parl_schemas.settings import load_settings
from tests.harness.waiting import until
from tests.services.executor_mcp.support import (
    call,
    failure,
    is_alive,
    listed,
    loaded,
    refusal,
)

SECRET = "s3cret-token"
URL = "http://127.0.0.1:1/mcp"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    monkeypatch.setenv("SHOP_LINES", f"{SECRET}\n{SECRET}")
    monkeypatch.delenv("SHOP_UNSET", raising=False)


def python(code, **keys):
    return loaded({"s": {"command": sys.executable, "args": ["-c", code]} | keys})


async def test_a_child_gets_the_named_variables_and_its_folder(puppet):
    keys = {"env": {"TOKEN": "$SHOP_TOKEN"}, "env_values": {"MODE": "x"}, "cwd": str(puppet.folder)}
    async with puppet.tools(command=shlex.join(puppet.table["command"]), **keys) as tools:
        seen = await call(tools["read"])
    assert (seen["env"]["TOKEN"], seen["env"]["MODE"]) == (SECRET, "x")
    assert "SHOP_TOKEN" not in seen["env"] and "PATH" in seen["env"]
    assert seen["cwd"] == str(puppet.folder.resolve())


async def test_http_sends_auth_and_headers(remote):
    remote.script(
        needs={"authorization": f"Bearer {SECRET}", "x-key": f"k {SECRET}", "x-team": "blue"}
    )
    await remote.restart()
    auth = {"bearer": "$SHOP_TOKEN", "header": {"X-Key": "k $SHOP_TOKEN"}}
    async with remote.tools(auth=auth, headers={"X-Team": "blue"}) as tools:
        await call(tools["write"])
    message = await refusal(remote.tools(auth=auth), ConfigError)
    assert message == f"mcp.s: url: http://127.0.0.1:{remote.port} answered HTTP 401; check auth"


async def test_http_sends_basic_auth(remote):
    remote.script(needs={"authorization": "Basic bWU6czNjcmV0LXRva2Vu"})
    await remote.restart()
    async with remote.tools(auth={"basic": "me:$SHOP_TOKEN"}) as tools:
        await call(tools["write"])


async def test_a_key_in_the_query_is_sent_and_not_logged(remote, caplog):
    caplog.set_level(logging.INFO)
    remote.script(path=f"/mcp?v=1&key={SECRET}")
    await remote.restart()
    keys = {"url": remote.table["url"] + "?v=1", "auth": {"query": {"key": "$SHOP_TOKEN"}}}
    async with remote.tools(**keys) as tools:
        await call(tools["write"])
    assert SECRET not in caplog.text


async def test_a_redirect_on_the_same_server_is_followed(remote):
    async with remote.tools(url=remote.table["url"].replace("/mcp", "/moved")) as tools:
        await remote.restart()
        await call(tools["write"])
    assert remote.did == ["call write"]


async def test_a_secret_that_the_server_repeats_is_hidden(puppet):
    schema = {"type": "object", "properties": {"key": {"default": SECRET}}}
    puppet.script(listed("leak", description=f"Uses {SECRET}", inputSchema=schema))
    text = {"type": "text", "text": f"{SECRET} has expired"}
    async with puppet.tools(env=["SHOP_TOKEN"]) as tools:
        assert SECRET not in tools["leak"].spec.model_dump_json()
        for reply in (
            {"result": {"content": [text], "isError": True}},
            {"error": {"code": -32603, "message": text["text"]}},
        ):
            assert "*** has expired" in str(await failure(call(tools["leak"], reply=reply)))


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ({}, "give either command"),
        ({"command": "x", "url": URL}, "give either command"),
        ({"command": []}, "command: expected a program"),
        ({"command": "x 'y"}, "command: No closing quotation"),
        ({"comand": "x"}, "comand is not a key of this table; did you mean command?"),
        ({"command": "parl-no-such-program"}, "command: can't run parl-no-such-program: No such"),
        ({"command": "x", "cwd": "no/such"}, "cwd: no/such is not a folder"),
        ({"command": "x", "env": ["SHOP_UNSET"]}, "env: the environment variable SHOP_UNSET is"),
        ({"command": "x", "env": {"TOKEN": SECRET}}, "env: name an environment variable"),
        ({"command": "x", "auth": {"bearer": "A"}}, "auth is for a server that has a url"),
        ({"command": "x", "max_qps": 0}, "max_qps: Input should be greater than 0"),
        ({"command": "x", "retries": True}, "retries can't be true or false"),
        ({"url": URL, "env": []}, "env is for a server that has a command"),
        ({"url": "127.0.0.1:1"}, "url: expected a URL"),
        ({"url": f"http://me:{SECRET}@127.0.0.1:1"}, "url: it can't hold a user or a password"),
        ({"url": URL, "auth": {"bearer": "$SHOP_UNSET"}}, "auth.bearer: the environment variable"),
        ({"url": URL, "auth": {"bearer": SECRET}}, "auth.bearer: name an environment"),
        ({"url": URL, "auth": {"bearer": "SHOP_TOKEN"}}, "auth.bearer: name an environment"),
        ({"url": URL, "headers": {"Mcp-Session-Id": "1"}}, "headers.Mcp-Session-Id: the engine"),
        ({"url": URL, "headers": {"a": "é"}}, "headers.a: a header's value must be one line"),
        ({"url": URL, "auth": {"bearer": "$SHOP_LINES"}}, "auth.bearer: its value holds a control"),
        ({"url": URL, "auth": {"basic": "$SHOP_TOKEN"}}, "auth.basic: expected a colon"),
        ({"url": URL, "headers": {"a": "1", "A": "2"}}, "headers.A: the header A is given twice"),
        ({"url": URL, "headers": {"a b": "c"}}, "headers.a b: 'a b' can't be the name"),
    ],
)
async def test_a_wrong_table_is_refused(table, says):
    message = await refusal(loaded({"s": table}), ConfigError)
    assert message.startswith(f"mcp.s: {says}") and SECRET not in message


@pytest.mark.parametrize(("name", "value"), [("SSL_CERT_FILE", "no.pem"), ("ALL_PROXY", "no://x")])
async def test_an_environment_that_http_cannot_use_is_refused(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv(name.lower(), value)
    message = await refusal(loaded({"s": {"url": URL}}), ConfigError)
    assert message.startswith("mcp.s: url: SSL_CERT_FILE or a *_PROXY variable can't be used")


async def test_a_fault_names_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parl.toml").write_text('[mcp.shop]\ncommand = "parl-no-such-program"\n')
    message = await refusal(load(load_settings()), ConfigError)
    assert message.startswith("parl.toml: mcp.shop: command: can't run")


async def test_a_server_that_dies_at_once_has_the_last_word(quiet):
    dying = python("import os; exit('bad key ' + os.environ['SHOP_TOKEN'])", env=["SHOP_TOKEN"])
    assert await refusal(dying, Unreachable) == (
        f"mcp.s: command: {sys.executable} ended before it answered; its stderr ends: bad key ***"
    )


async def test_a_secret_of_several_lines_is_masked_on_stderr(monkeypatch):
    monkeypatch.setenv("SHOP_PEM", "first line\nsecond line")
    dying = python("import os; exit(os.environ['SHOP_PEM'])", env=["SHOP_PEM"])
    assert (await refusal(dying, Unreachable)).endswith("its stderr ends: *** | ***")


async def test_junk_on_stdout_is_quoted(quiet):
    message = await refusal(python("print('Usage: shop [options]')"), Unreachable)
    assert message.endswith("its stdout is for MCP alone, but it printed 'Usage: shop [options]'")


async def test_a_banner_before_the_answers_is_only_logged(puppet, quiet, caplog):
    caplog.set_level(logging.INFO, "parl")
    puppet.script(banner="Welcome!\n\n")
    async with puppet.tools() as tools:
        await call(tools["read"])
    assert "Welcome!" in caplog.text


async def test_a_server_that_hangs_is_given_up(peer, quiet):
    (peer.folder / "slow").touch()
    message = await refusal(peer.tools(start_timeout_ms=300), Unreachable)
    assert message.startswith("mcp.s: url: " if peer.is_http else "mcp.s: command: ")
    assert "no answer in 300 ms (start_timeout_ms)" in message
    assert peer.is_http or not any(map(is_alive, peer.pids))


async def test_a_url_that_leads_nowhere(remote, quiet):
    nobody = f"http://127.0.0.1:{free_port()}"
    message = await refusal(remote.tools(url=f"{nobody}/{SECRET}?key={SECRET}"), Unreachable)
    assert message.startswith(f"mcp.s: url: {nobody} can't be reached") and SECRET not in message
    assert "HTTP 404" in await refusal(remote.tools(url=remote.table["url"] + "x"), Unreachable)


async def test_one_failed_start_stops_the_other_servers(puppet, quiet):
    (puppet.folder / "slow").touch()
    journal = str(puppet.folder / "journal")
    code = f"import os, time\nwhile not os.path.exists({journal!r}): time.sleep(0.01)"
    tables = {"slow": puppet.table, "dying": {"command": [sys.executable, "-c", code]}}
    assert (await refusal(loaded(tables), Unreachable)).startswith("mcp.dying: command: ")
    assert not any(map(is_alive, puppet.pids))


async def test_a_start_that_is_cancelled_leaves_no_child(puppet, quiet):
    (puppet.folder / "slow").touch()
    starting = asyncio.create_task(puppet.tools().__aenter__())
    await until(lambda: puppet.pids)
    starting.cancel()
    await asyncio.wait([starting])
    assert starting.cancelled() and not is_alive(puppet.pids[0])


async def test_every_page_of_tools_is_read(peer):
    pages = {
        "first": {"tools": [listed("a")], "nextCursor": "2"},
        "2": {"tools": [], "nextCursor": "3"},
        "3": {"tools": [listed("b")]},
    }
    peer.script(pages=pages)
    if peer.is_http:
        await peer.restart()
    async with peer.tools() as tools:
        assert list(tools) == ["a", "b"]


@pytest.mark.parametrize(
    ("after_empty", "names"),
    [
        ({"tools": [listed("c")]}, "abc"),
        ({"tools": [listed("c")], "nextCursor": ""}, "abc"),
        ({"tools": [], "nextCursor": "4"}, "abd"),
        ({"tools": [listed("a")], "nextCursor": "2"}, "ab"),
        ({"tools": [], "nextCursor": ""}, "ab"),
        ({"error": {"code": -32602, "message": "Invalid cursor"}}, "ab"),
        ({"error": {"code": -32603, "message": "not a number"}}, "ab"),
    ],
)
async def test_an_empty_cursor_is_followed_and_may_be_the_end(puppet, caplog, after_empty, names):
    pages = {
        "first": {"tools": [listed("a")], "nextCursor": "2"},
        "2": {"tools": [listed("b")], "nextCursor": ""},
        "": after_empty,
        "4": {"tools": [listed("d")]},
    }
    puppet.script(pages=pages)
    async with puppet.tools() as tools:
        assert "".join(tools) == names
    assert ("check that none is missing" in caplog.text) == ("-32603" in str(after_empty))


async def test_a_cursor_that_loops_is_refused(puppet):
    page = {"tools": [listed("a")], "nextCursor": "2"}
    puppet.script(pages={"first": page, "2": page})
    assert "a cursor came twice" in await refusal(puppet.tools(), Unreachable)
