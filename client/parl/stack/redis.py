"""Redis on loopback, as durable as the write ledger needs."""

import re
from pathlib import Path

from parl.stack.child import Child
from parl.stack.ports import HOST
from parl.stack.programs import REDIS, Program
from parl.stack.server import Server

DURABILITY = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}

# Logged after the append-only file is loaded. A reply on the port could be another server's.
_READY = re.compile("ready to accept connections", re.IGNORECASE)


class RedisServer(Server):
    """Redis with its data and log in `directory`. With no `port`, it takes a free one."""

    def __init__(self, directory: Path, port: int | None = None, program: Program = REDIS) -> None:
        super().__init__("Redis", directory, port)
        self._program = program

    @property
    def address(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def _spawn(self) -> Child:
        command = [str(self._program.require())]
        options = {"bind": HOST, "port": str(self.port), "save": "", **DURABILITY}
        for key, value in options.items():
            command += [f"--{key}", value]
        return Child(self.name, command, log=self.log, cwd=self.directory, ready=_READY)
