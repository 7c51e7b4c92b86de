"""The tools of a parl.toml in real processes: over HTTPS, and in a fleet beside MCP tools."""

import asyncio
import json
import ssl
import subprocess

from tests.cli.shell import Shell
from tests.services.executor_http.support import Wire, reply
from tests.services.executor_mcp.support import READ, Peer, listed


async def test_https_needs_a_certificate_that_is_trusted(tmp_path):
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
        " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with Wire(tls) as wire:
        wire.answer = reply(body=b'"paid"')
        (tmp_path / "parl.toml").write_text(
            f'[http.pay]\nurl = "{wire.url}/pay"\nmethod = "POST"\nretries = 0\n'
        )
        with Shell(tmp_path) as shell:

            async def pay(code, **env):
                # In a process of its own, as aiohttp reads the variable when it is imported.
                command = shell.parl("exec", "-", "--json", stdin="1. pay()", env=env)
                return (await asyncio.to_thread(command.json, code))["steps"]["1"]

            step = await pay(1)
            assert step["status"] == "FAILED" and "CERTIFICATE_VERIFY_FAILED" in step["error"]
            assert (await pay(0, SSL_CERT_FILE="cert.pem"))["output"] == "paid"
    assert [seen.target for seen in wire.seen] == ["/pay"]


async def test_an_http_executors_tool_falls_back_to_an_mcp_executors(fleet, wire):
    server = Peer(fleet.directory)
    server.script(listed("spare", "item", **READ))
    (fleet.directory / "parl.toml").write_text(
        f'[http.price]\nurl = "{wire.url}/{{item}}"\nretries = 0\nfallback = "spare"\n'
        f"[mcp.shop]\ncommand = {json.dumps(server.table['command'])}\n"
    )
    wire.answer = lambda seen: reply(200, b"450") if seen.target == "/tea" else reply(503)
    services = ("orchestrator", "planner", "executor-http", "executor-mcp")
    await fleet.serve(*services, session_timeout_ms=6000)
    async with fleet.connect() as client:
        plan = '1. price("tea")\n2. price("jam")\n3. finish([$1, $2.args])'
        outcome = await client.run(plan=plan)
    assert outcome.answer == [450, {"item": "jam"}]
    assert [outcome.steps[n].fallback for n in (1, 2)] == [None, "spare"]
    assert (len(wire.seen), server.did) == (2, ["call spare"])
