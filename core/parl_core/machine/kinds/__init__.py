"""The kinds of call, one to a file, each a `calls.CallKind`.

`tool` goes to an executor. The machine makes the others itself: `sleep` is a timer, and `child_run`
is an agent or a question. A new kind needs its file, a line in `BUILT_IN_KINDS`, and its
parameters and profile in `parl_schemas.built_ins`.
"""

from parl_core.machine.calls import CallKind
from parl_core.machine.kinds.child_run import CHILD_RUN
from parl_core.machine.kinds.sleep import Sleep
from parl_core.machine.kinds.tool import TOOL
from parl_schemas.built_ins import AGENT, ASK, PLAN, SLEEP
from parl_schemas.catalog import Catalog

BUILT_IN_KINDS: dict[str, CallKind] = {
    SLEEP: Sleep(),
    ASK: CHILD_RUN,
    PLAN: CHILD_RUN,
    AGENT: CHILD_RUN,
}


def kind_of(catalog: Catalog, tool: str) -> CallKind:
    """A deployed agent is called by its own name."""
    return BUILT_IN_KINDS.get(tool, CHILD_RUN) if tool in catalog.machine_tools else TOOL
