"""The transport to a server that runs as a child process.

The SDK starts the process in a new session. So the terminal's Ctrl-C does not reach the server,
which is then still there for the undos of the interrupted run.
"""

import asyncio
import logging
import os
import shlex
import shutil
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ObjectSendStream
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from parl_executor.declaring.secrets import MIN_IN_TEXT, Secrets
from parl_executor_mcp.tables import ServerTable
from parl_executor_mcp.transport import Transport
from parl_infra.environment import expand_variables
from parl_infra.tasks import wait_for_event
from parl_schemas.errors import ConfigError, Unreachable
from parl_schemas.values import printable

log = logging.getLogger("parl")


def read_command(table: ServerTable, secrets: Secrets) -> StdioServerParameters:
    words = table.command or []
    if isinstance(words, str):
        try:
            is_program = table.args is not None or shutil.which(words)
            words = [words] if is_program else shlex.split(words)
        except ValueError as error:
            raise ConfigError(f"command: {error}") from None
    if table.cwd is not None and not table.cwd.is_dir():
        raise ConfigError(f"cwd: {table.cwd} is not a folder")
    passed = {}
    for name, text in table.env.items():
        passed[name], values = expand_variables("env", text)
        # Also each line, as stderr is masked by line, and the last word of "Bearer abc".
        lines = [line.strip() for value in values for line in value.splitlines()]
        secrets.add(*values, *lines, *(value.split()[-1] for value in values), shortest=MIN_IN_TEXT)
    return StdioServerParameters(
        command=words[0],
        args=[*words[1:], *(table.args or ())],
        env=table.env_values | passed,
        cwd=table.cwd and table.cwd.resolve(),
    )


class Stdio(Transport):
    key = "command"
    is_remote = False

    def __init__(self, name: str, command: StdioServerParameters, secrets: Secrets) -> None:
        self._name = name
        self._command = command
        self._secrets = secrets
        self._stderr = _Stderr(name, secrets)
        self._bad_line: str | None = None
        self._started = False

    @asynccontextmanager
    async def open(self, on_lost: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
        ours, theirs = os.pipe()
        with os.fdopen(ours, "rb") as source, os.fdopen(theirs, "w") as errlog:
            loop = asyncio.get_running_loop()
            pipe, _ = await loop.connect_read_pipe(lambda: self._stderr, source)
            relayed, received = anyio.create_memory_object_stream[Any]()
            try:
                async with (
                    stdio_client(self._command, errlog) as (read, write),
                    anyio.create_task_group() as group,
                ):
                    self._started = True
                    group.start_soon(self._relay, read, relayed, on_lost)
                    yield received, write
                    group.cancel_scope.cancel()
            finally:
                relayed.close()
                received.close()
                errlog.close()
                with anyio.CancelScope(shield=True):
                    # The end of stderr explains a failed start. The wait is bounded, since the
                    # server's own child may hold the pipe open.
                    await wait_for_event(self._stderr.ended, 0.2)
                    pipe.close()
                    await self._stderr.ended.wait()

    async def _relay(
        self, read: Any, relayed: ObjectSendStream[Any], on_lost: Callable[[], None]
    ) -> None:
        """Detects the end of stdout, which the SDK reveals only by failing the next request."""
        async with relayed:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in read:
                    if isinstance(item, ValidationError):
                        self._note_bad_line(str(item.errors()[0]["input"]))
                    else:
                        await relayed.send(item)
            on_lost()

    def _note_bad_line(self, line: str) -> None:
        if self._bad_line is None and line.strip():
            self._bad_line = printable(self._secrets.mask(line.strip()), 120)
            log.info(
                "MCP server %s prints what is not MCP on stdout: %r", self._name, self._bad_line
            )

    def explain(self, error: BaseException) -> Exception:
        program = self._command.command
        if not self._started and isinstance(error, OSError | ValueError):
            return ConfigError(f"can't run {program}: {getattr(error, 'strerror', error)}")
        if isinstance(error, ConnectionClosedError):
            cause = f"{program} ended before it answered"
        else:
            cause = f"{program}: {error}"
        if self._bad_line is not None:
            cause += f"; its stdout is for MCP alone, but it printed {self._bad_line!r}"
        if self._stderr.last:
            cause += f"; its stderr ends: {' | '.join(self._stderr.last)}"
        return Unreachable(cause)


class _Stderr(asyncio.Protocol):
    """Sends the server's stderr to the log, masked. Raw, it would garble the step table."""

    def __init__(self, name: str, secrets: Secrets) -> None:
        self._name = name
        self._secrets = secrets
        self._unfinished = b""
        self.last: deque[str] = deque(maxlen=3)
        self.ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[:65536]
        for line in lines:
            if text := printable(self._secrets.mask(line.decode(errors="replace").strip()), 300):
                self.last.append(text)
                log.info("MCP server %s: %s", self._name, text)

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
        self.ended.set()
