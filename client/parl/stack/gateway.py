"""The gateway as a child process, which takes a free port when the one that it wants is busy."""

from collections.abc import Mapping, Sequence

from parl.stack.child import Child
from parl.stack.ports import HOST, free_port, is_free
from parl.stack.service import Service
from parl_schemas.errors import ParlError
from parl_schemas.settings import Settings


class Gateway(Service):
    """It keeps its port from one start to the next, if it can."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], settings: Settings) -> None:
        super().__init__("gateway", command, env)
        self.port = settings.gateway_port
        # Killed sooner, it would hang up on the callers that it is about to answer with a 503.
        self.stop_timeout += settings.drain_timeout_ms / 1000

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def _spawn(self) -> Child:
        if not self.port or not is_free(self.port):
            self.port = free_port()
        self.env |= {"PARL_GATEWAY_HOST": HOST, "PARL_GATEWAY_PORT": str(self.port)}
        return super()._spawn()

    def poll_ready(self) -> bool:
        try:
            return super().poll_ready()
        except ParlError:
            if is_free(self.port):
                raise
            self.start(wait=False)  # Another stack, starting at the same moment, got there first.
            return False
