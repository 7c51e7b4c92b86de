"""The kinds of call, one to a file, each a `calls.CallKind`.

`tool` goes to an executor. The machine makes the others itself, on the base in `built_in`: `sleep`
is a timer, `receive` waits for a message, `question` for a person, `search` asks for other tools,
and `child_run` is an agent or a question for the model. A new kind needs its file, a line in
`BUILT_IN_KINDS`, and a line in `parl_schemas.built_ins`.
`tests/core/machine/test_new_kind.py` has a whole example.
"""

from parl_core.machine.calls import CallKind
from parl_core.machine.kinds.child_run import CHILD_RUN
from parl_core.machine.kinds.question import QUESTION
from parl_core.machine.kinds.receive import RECEIVE_MESSAGE
from parl_core.machine.kinds.search import Search
from parl_core.machine.kinds.sleep import Sleep
from parl_core.machine.kinds.tool import TOOL
from parl_schemas.built_ins import AGENT, ASK, ASK_USER, PLAN, RECEIVE, SEARCH, SLEEP
from parl_schemas.catalog import Catalog

BUILT_IN_KINDS: dict[str, CallKind] = {
    SLEEP: Sleep(),
    RECEIVE: RECEIVE_MESSAGE,
    ASK_USER: QUESTION,
    SEARCH: Search(),
    ASK: CHILD_RUN,
    PLAN: CHILD_RUN,
    AGENT: CHILD_RUN,
}


def kind_of(catalog: Catalog, tool: str) -> CallKind:
    if tool not in catalog.machine_tools:
        return TOOL
    return CHILD_RUN if tool in catalog.agents else BUILT_IN_KINDS[tool]
