"""The steps that the machine makes itself, with no executor, each described as a tool.

A name that begins with `parl.` is hidden: it stands for one of an agent's commands, and no plan can
call it. Any other is offered to plans and models, unless a user's tool or agent has its name. A
model is offered `ask_user` only if somebody is there to answer, and the hidden `parl.search_tools`
only if it is not shown all the tools.
`parl_core.machine.kinds` has the code for each.
"""

from typing import Any, NamedTuple

from parl_schemas.tools import ToolProfile, ToolSpec

ASK, PLAN, AGENT, SLEEP = "parl.ask", "parl.plan", "parl.agent", "parl.sleep"
RECEIVE, ASK_USER, SEARCH = "parl.receive", "ask_user", "parl.search_tools"
ANY_OBJECT = {"type": "object", "additionalProperties": True}


class BuiltIn(NamedTuple):
    name: str
    idempotent: bool
    parameters: dict[str, Any] = ANY_OBJECT
    returns: dict[str, Any] | None = None
    description: str = ""
    since_rules: int = 1
    """For a new built-in, raise `catalog.RULES` and give the new value. An older catalog must not
    gain it, or a plan that was once refused would replay as one that ran."""

    @property
    def spec(self) -> ToolSpec:
        """Not validated, since a user's tool may not have a dot in its name."""
        return ToolSpec.model_construct(
            name=self.name,
            description=self.description,
            parameters=self.parameters,
            returns=self.returns,
            profile=ToolProfile(idempotent=self.idempotent, retries=0),
        )


QUESTION = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "minLength": 1},
        "choices": {"anyOf": [{"type": "array", "minItems": 1}, {"type": "null"}]},
        "schema": {"anyOf": [ANY_OBJECT, {"type": "null"}]},
    },
    "required": ["question"],
    "additionalProperties": False,
}
_ASKS_USER = (
    "Asks the user for what only they know, and returns their answer. To limit the answer, give a "
    "list of choices or a JSON Schema."
)
_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_SEARCHES = (
    "Only some of the tools are listed. If none of them fits, call just this one, with words for "
    "what you need. You are then shown the tools that match."
)

BUILT_INS = [
    BuiltIn(ASK, idempotent=True),
    BuiltIn(PLAN, idempotent=False),
    BuiltIn(AGENT, idempotent=False),
    BuiltIn(SLEEP, idempotent=True),
    BuiltIn(RECEIVE, idempotent=True),
    BuiltIn(ASK_USER, idempotent=True, parameters=QUESTION, description=_ASKS_USER, since_rules=2),
    BuiltIn(SEARCH, idempotent=True, parameters=_QUERY, description=_SEARCHES, since_rules=2),
]


def is_hidden(name: str) -> bool:
    return name.startswith("parl.")


class WithHiddenTools(dict[str, ToolSpec]):
    """A catalog's tools. The hidden built-ins and the verifiers of writes can be looked up, but are
    never listed."""

    hidden: dict[str, ToolSpec]

    def __missing__(self, name: str) -> ToolSpec:
        return self.hidden[name]
