"""What the kinds of call that need no executor share."""

from abc import abstractmethod
from typing import Any

from parl_core.machine import schema_check
from parl_core.machine.call_state import CallState
from parl_core.machine.calls import CallKind
from parl_core.machine.transition import Transition
from parl_schemas.built_ins import is_hidden
from parl_schemas.outcomes import Status
from parl_schemas.shapes import Shape, as_received


class BuiltInKind(CallKind):
    """A call that the machine makes itself, in one attempt."""

    @abstractmethod
    def make(self, tx: Transition, call: CallState, args: dict[str, Any]) -> None:
        """`args` fit the kind's parameters. To give a result, now or on a later record, set
        `call.output` and call `end`."""

    def start(self, tx: Transition, call: CallState) -> None:
        call.attempt, call.dispatched_at = 1, tx.run.now
        # An agent's commands were checked as they were read, and a child checks its own intent.
        if is_hidden(call.tool) or call.tool in tx.catalog.agents:
            self.make(tx, call, call.args)
            return
        parameters = tx.catalog.tools[call.tool].parameters
        if problems := schema_check.problems(call.args, parameters, "wrong arguments"):
            self.end(tx, call, Status.FAILED, problems[0])
        else:
            self.make(tx, call, as_received(call.args, Shape.of(parameters)))
