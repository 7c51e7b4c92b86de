"""An agent's sleep: a timer, during which the run's clock stops."""

from typing import Any

from parl_core.machine.call_state import CallState
from parl_core.machine.kinds.built_in import BuiltInKind
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status


class Sleep(BuiltInKind):
    name = "sleep"
    stops_clock = True

    def make(self, tx: Transition, call: CallState, args: dict[str, Any]) -> None:
        self.set_timer(tx, call, args["ms"])

    def on_timer(self, tx: Transition, call: CallState) -> None:
        self.end(tx, call, Status.SUCCESS)
