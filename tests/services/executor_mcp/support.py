"""The test servers on either transport, and calling their tools without an engine."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from parl.stack.ports import free_port
from parl_executor_mcp.loading import load
from parl_schemas.messages import Call
from parl_schemas.settings import Settings
from tests.harness.waiting import until

READ = {"annotations": {"readOnlyHint": True}}


def listed(name, *parameters, **fields):
    schema = {"type": "object", "properties": {parameter: {} for parameter in parameters}}
    return {"name": name, "inputSchema": schema} | fields


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class Peer:
    """Over HTTP the test runs the server. Over stdio PARL does."""

    def __init__(self, folder, program="puppet", transport="stdio"):
        self.folder = folder
        self.is_http = transport == "http"
        self._process = None
        self._command = [
            sys.executable,
            *(["-S"] if program == "puppet" else []),  # It starts sooner, and needs no package.
            str(Path(__file__).with_name(f"{program}.py")),
            str(folder),
        ]
        self.port = free_port() if self.is_http else None
        url = f"http://127.0.0.1:{self.port}/mcp"
        self.table = {"url": url} if self.is_http else {"command": self._command}
        self.script()

    def script(self, *tools, **script):
        tools = tools or (listed("read", **READ), listed("write"))
        script = {"pages": {"first": {"tools": tools}}} | script
        (self.folder / "script.json").write_text(json.dumps(script))

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *error):
        if self.is_http:
            self.kill()

    async def start(self):
        if self.is_http:
            self._process = subprocess.Popen([*self._command, str(self.port)])
            await until(self._listens)

    def _listens(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        """Does not yield to the event loop, so the client has not noticed the death yet."""
        if self.is_http:
            self._process.kill()
            self._process.wait()
        else:
            os.kill(self.pids[-1], signal.SIGKILL)

    async def restart(self):
        self.kill()
        await self.start()

    def _run_log(self):
        path = self.folder / "journal"
        return path.read_text().splitlines() if path.exists() else []

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self._run_log() if line.startswith("start ")]

    @property
    def did(self):
        return [line for line in self._run_log() if not line.startswith("start ")]

    def tools(self, **keys):
        return loaded({"s": self.table | keys})


@asynccontextmanager
async def loaded(tables, **settings):
    async with load(Settings(mcp=tables, **settings)) as tools:
        yield {tool.spec.name: tool for tool in tools}


async def refusal(loading, kind):
    try:
        async with loading:
            pass
    except kind as error:
        return str(error)
    raise AssertionError("it was not refused")


def call_of(tool, args, timeout_ms=120_000):
    return Call(
        request_id="r",
        tenant="t",
        call="1",
        step=1,
        attempt=1,
        app="a",
        tool=tool.spec.name,
        args=args,
        timeout_ms=timeout_ms,
        max_result_bytes=10**6,
        created_at=0,
        dispatched_at=0,
    )


async def call(tool, timeout_ms=120_000, **args):
    return await tool.bind(call_of(tool, args, timeout_ms))()


async def failure(calling):
    try:
        value = await calling
    except Exception as error:
        return error
    raise AssertionError(f"it gave {value!r}")
