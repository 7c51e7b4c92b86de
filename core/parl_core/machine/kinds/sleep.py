"""An agent's sleep: a timer, during which the run's clock stops."""

from parl_core.machine.calls import CallKind
from parl_core.machine.state import CallState
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status


class Sleep(CallKind):
    name = "sleep"
    stops_clock = True

    def start(self, tx: Transition, call: CallState) -> None:
        call.attempt, call.dispatched_at = 1, tx.run.now
        self.set_timer(tx, call, call.args["ms"])

    def on_timer(self, tx: Transition, call: CallState) -> None:
        self.end(tx, call, Status.SUCCESS)
