"""The run machine: a record in, commands out. It has no I/O, no clock and no randomness.

Time is the record's log-append time, and whatever is decided outside arrives as a record, so
the same log always gives the same commands. A record passes through three stages:

1. Its handler changes what the record is about: a stream (`planning`), a call (`calls`) or a
   step (`graph`). `asking` makes the requests to the model, and `reuse` matches a later plan's
   calls to those already made. `agents` turns an agent's commands into steps, and `inner` makes
   the calls that no executor serves: sleeps, and child runs.
2. `graph.advance` follows the edges of whatever ended, and starts the steps that became ready.
   An agent is then sent the results.
3. `ending.advance` answers, asks the joiner, or closes a failed run: revoke, wait, undo, publish.
"""

from parl_core.machine.machine import Machine
from parl_core.machine.report import report
from parl_core.machine.state import Run

__all__ = ["Machine", "Run", "report"]
