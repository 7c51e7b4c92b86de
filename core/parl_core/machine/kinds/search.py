"""A model's search for tools. The step only records the words: the planner reads them from the
run's steps, and shows the tools that match in its next prompt."""

from typing import Any

from parl_core.machine.call_state import CallState
from parl_core.machine.kinds.built_in import BuiltInKind
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status


class Search(BuiltInKind):
    name = "search"

    def make(self, tx: Transition, call: CallState, args: dict[str, Any]) -> None:
        call.output = "The best matches are now among the listed tools."
        self.end(tx, call, Status.SUCCESS)
