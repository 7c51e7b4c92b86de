"""The steps that the machine makes itself, with no executor, each described as a tool.

A name that begins with `parl.` is hidden: it stands for one of an agent's commands, and no plan can
call it. Any other name is in every catalog, unless the user has a tool of that name.
`parl_core.machine.kinds` has the code for each.
"""

from functools import cache
from typing import Any

from parl_schemas.tools import ToolProfile, ToolSpec

ASK, PLAN, AGENT, SLEEP = "parl.ask", "parl.plan", "parl.agent", "parl.sleep"
ANY_OBJECT = {"type": "object", "additionalProperties": True}


def _spec(name: str, parameters: dict[str, Any], description: str = "", **profile: Any) -> ToolSpec:
    """Not validated, since a user's tool may not have a dot in its name."""
    own = ToolProfile(retries=0, **profile)
    return ToolSpec.model_construct(
        name=name, description=description, parameters=parameters, profile=own
    )


@cache
def built_ins() -> dict[str, ToolSpec]:
    specs = [
        _spec(ASK, ANY_OBJECT, idempotent=True),
        _spec(PLAN, ANY_OBJECT, idempotent=False),
        _spec(AGENT, ANY_OBJECT, idempotent=False),
        _spec(SLEEP, ANY_OBJECT, idempotent=True),
    ]
    return {spec.name: spec for spec in specs}


def is_hidden(name: str) -> bool:
    return name.startswith("parl.")


class WithHiddenBuiltIns(dict[str, ToolSpec]):
    """A catalog's tools. The hidden built-ins can be looked up, but are never listed."""

    def __missing__(self, name: str) -> ToolSpec:
        return built_ins()[name]
