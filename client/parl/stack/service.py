"""A service as a child process, which is ready once it says so."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from parl.stack.ports import HOST, free_port, is_free
from parl.stack.process import Process
from parl_infra.programs.child import Child
from parl_schemas.errors import ParlError

# Kafka clients log "Node 1 is not ready" while they connect. And "NAME | ..." is a line that
# `parl up` passes on from one of its services, while the rest of the stack may still be starting.
_READY = re.compile(r"^(?![a-z-]+ \| ).*(?<!not )\bready$")


class Service(Process):
    """A command that prints a line ending with the word `ready` once it serves.

    `env` is its whole environment, as in `subprocess`. Its output is appended to `log`, or goes
    to our stderr behind its name.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        log: Path | None = None,
        cwd: Path | None = None,
    ) -> None:
        super().__init__(name)
        self.command = list(command)
        # Python would hold the ready line back in its buffer, as the output is a pipe.
        self.env = {"PYTHONUNBUFFERED": "1", **env}
        self.log = log
        self.cwd = cwd

    def _spawn(self) -> Child:
        return Child(
            self.name, self.command, env=self.env, log=self.log, cwd=self.cwd, ready=_READY
        )


class Listener(Service):
    """A service with a port. It keeps its port between starts, or takes a free port if that is
    busy. The port is passed in the settings `<kind>_host` and `<kind>_port`."""

    def __init__(
        self, name: str, command: Sequence[str], env: Mapping[str, str], kind: str, port: int = 0
    ) -> None:
        super().__init__(name, command, env)
        self.port = port
        self._prefix = f"PARL_{kind.upper()}"

    def _spawn(self) -> Child:
        if not self.port or not is_free(self.port):
            self.port = free_port()
        self.env |= {f"{self._prefix}_HOST": HOST, f"{self._prefix}_PORT": str(self.port)}
        return super()._spawn()

    def poll_ready(self) -> bool:
        try:
            return super().poll_ready()
        except ParlError:
            if is_free(self.port):
                raise
            self.start(wait=False)  # Another stack that was starting took the port first.
            return False
