"""The gateway as a child process."""

from collections.abc import Mapping, Sequence

from parl.stack.ports import HOST
from parl.stack.service import Listener
from parl_schemas.settings import Settings


class Gateway(Listener):
    def __init__(self, command: Sequence[str], env: Mapping[str, str], settings: Settings) -> None:
        super().__init__("gateway", command, env, "gateway", settings.gateway_port)
        # Killed sooner, it would hang up on the callers that it is about to answer with a 503.
        self.stop_timeout += settings.drain_timeout_ms / 1000

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"
