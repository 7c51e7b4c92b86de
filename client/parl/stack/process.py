"""What servers and services share: they start, stop, and start again."""

import time
from abc import ABC, abstractmethod
from typing import Self

from parl_infra.programs.child import Child
from parl_schemas.errors import ParlError


class Process(ABC):
    """A named process that may be started again after `stop` or `kill`."""

    start_timeout = 120.0
    stop_timeout = 20.0

    def __init__(self, name: str) -> None:
        self.name = name
        self._child: Child | None = None

    @abstractmethod
    def _spawn(self) -> Child: ...

    def start(self, wait: bool = True) -> None:
        """Starts the process unless it is running. With `wait`, returns once it serves."""
        if not self.alive:
            self.kill()  # A process that died by itself may have left children.
            self._child = self._spawn()
        if wait:
            try:
                self.wait_ready()
            except BaseException:
                self.kill()
                raise

    def wait_ready(self) -> None:
        while not self.poll_ready():
            time.sleep(0.02)

    def poll_ready(self) -> bool:
        """Whether the process has said that it is ready. Raises once it never will."""
        return self._started().poll_ready(self.start_timeout)

    def stop(self) -> None:
        """SIGTERM, then SIGKILL after `stop_timeout` seconds. Returns once it is gone."""
        if self._child:
            self._child.stop(self.stop_timeout)

    def kill(self) -> None:
        """SIGKILL. Returns once it is gone."""
        if self._child:
            self._child.kill()

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.alive

    def failure(self) -> ParlError:
        """An error that says how the process ended, with its last output."""
        child = self._started()
        child.kill()
        return child.failure(child.exit_reason)

    def _started(self) -> Child:
        if self._child is None:
            raise ParlError(f"{self.name} has not been started; call start() first")
        return self._child

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
