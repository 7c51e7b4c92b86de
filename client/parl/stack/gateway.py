"""The gateway as a child process."""

from collections.abc import Mapping, Sequence

from parl.stack.ports import HOST
from parl.stack.service import Listener
from parl_schemas.settings import Settings


class Gateway(Listener):
    def __init__(self, command: Sequence[str], env: Mapping[str, str], settings: Settings) -> None:
        super().__init__("gateway", command, env, "gateway", settings.gateway_port)
        # A gateway that is killed sooner would hang up on callers instead of answering 503.
        self.stop_timeout += settings.drain_timeout_ms / 1000

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"
