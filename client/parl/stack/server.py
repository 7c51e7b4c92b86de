"""What Kafka and Redis share: a directory, a log and a port on loopback."""

from pathlib import Path

from parl.stack.ports import HOST, PortBusy, free_port, is_free
from parl.stack.process import Process
from parl_schemas.errors import ParlError


class Server(Process):
    """A server that keeps its port and its data from one start to the next."""

    def __init__(self, name: str, directory: Path, port: int | None) -> None:
        super().__init__(name)
        self.directory = directory.absolute()
        self.port = port or free_port()
        self.log = self.directory / f"{name.lower()}.log"

    def wait_ready(self) -> None:
        try:
            super().wait_ready()
        except ParlError as error:
            if is_free(self.port):
                raise
            raise PortBusy(f"{HOST}:{self.port} is busy, so take another port: {error}") from None

    def stop(self) -> None:
        # A server that is still starting has promised nothing, and is slow to heed SIGTERM.
        if self._child and self._child.ready:
            super().stop()
        else:
            self.kill()
