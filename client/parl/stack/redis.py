"""Redis on loopback, as durable as the write ledger needs."""

import re
from collections.abc import Mapping
from pathlib import Path

from parl.stack.ports import HOST
from parl.stack.server import Server
from parl_infra.programs.child import Child
from parl_infra.programs.install import REDIS, Program
from parl_infra.redis import REDIS_DURABILITY

# Logged after the append-only file is loaded. A reply on the port could be another server's.
_READY = re.compile("ready to accept connections", re.IGNORECASE)


class RedisServer(Server):
    """Redis with its data and log in `directory`. With no `port`, it takes a free one.

    `options` are settings of the server, which override ours.
    """

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        program: Program = REDIS,
        options: Mapping[str, str] = {},
    ) -> None:
        super().__init__("Redis", directory, port)
        self.options = dict(options)
        self._program = program

    @property
    def address(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def _spawn(self) -> Child:
        command = [str(self._program.require())]
        options = {"bind": HOST, "port": str(self.port), "save": "", **REDIS_DURABILITY}
        for key, value in (options | self.options).items():
            command += [f"--{key}", value]
        return Child(self.name, command, log=self.log, cwd=self.directory, ready=_READY)
