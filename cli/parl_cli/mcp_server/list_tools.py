"""The tool `list_tools`, for clients that cut `run_plan`'s description before its catalog ends."""

from pydantic import BaseModel, ConfigDict, Field

from parl.offered_tools import OfferedTools
from parl_schemas.plan_text import as_json

NAME = "list_tools"
DESCRIPTION = (
    "Lists the tools that a plan for run_plan can call, with their parameters and results. "
    "A long list comes in pages."
)

_PAGE_TOOLS = 100
_PAGE_CHARS = 20_000  # Clients cut long results too.


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    search: str | None = None
    """Only the tools with all of these words in their name or description."""
    offset: int = Field(default=0, ge=0)
    """How many tools to skip, for the next page."""


def page(offered_tools: OfferedTools, tenant: str, arguments: Arguments, may_ask: bool) -> str:
    words = (arguments.search or "").casefold().split()
    found = [
        name
        for name, spec in offered_tools.for_tenant(tenant, may_ask=may_ask).specs.items()
        if all(word in f"{name} {spec.description}".casefold() for word in words)
    ]
    if not (names := found[arguments.offset : arguments.offset + _PAGE_TOOLS]):
        if words and not found:
            return "No tool has all of these words. Search for fewer, or for none."
        return f"There are only {len(found)} tools."
    while (
        len(listing := offered_tools.for_tenant(tenant, names).listing) > _PAGE_CHARS
        and len(names) > 1
    ):
        names = names[: len(names) // 2]
    end = arguments.offset + len(names)
    heading = f"Tools {arguments.offset + 1} to {end} of {len(found)}."
    if end < len(found):
        following = arguments.model_dump(exclude_none=True) | {"offset": end}
        heading += f" For more, call {NAME} with {as_json(following)}."
    return f"{heading}\n{listing}"
