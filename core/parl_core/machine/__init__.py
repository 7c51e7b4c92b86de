"""The run machine: a record in, commands out. It has no I/O, no clock and no randomness.

Time is the time at which a record was logged, and whatever is decided outside arrives as a record.
So the same log always gives the same commands. `machine` takes each record through three stages:

1. A handler changes what the record is about: the request (`admission`), streamed text (`planner`,
   `planning`), a call (`kinds/`), an approval (`approvals`), a write in doubt (`doubt`,
   `settling`), an agent (`agents`), a plan in Python (`programs`), its place in a thread
   (`threads`) or a timer (`timers`).
2. `graph.advance` follows the edges of the steps that ended, and starts those that became ready.
3. `ending.advance` answers, asks the model, or closes a failed run: revoke, wait, `undo`, publish.

`state` and `call_state` have the run and its parts. Any module may read a part, and only its owner
changes it. `statuses` lists the legal changes of status, and `validate` checks a whole run.
`commands` is what the host is asked to do, and `report` is the run as its users see it.
"""

from parl_core.machine.machine import Machine
from parl_core.machine.report import report
from parl_core.machine.state import Run
from parl_core.machine.validate import validate

__all__ = ["Machine", "Run", "report", "validate"]
