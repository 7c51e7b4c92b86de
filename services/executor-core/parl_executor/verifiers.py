"""A write's verifier: a hidden read that says whether a call in doubt was applied.

It is a tool of its own, and not a flag on the write's call. So an executor that knows nothing of
verifiers can never mistake a look-up for the write itself.
"""

from collections.abc import Awaitable, Callable

from parl_executor.tool import Tool
from parl_schemas.messages import Call
from parl_schemas.tools import ToolProfile

Find = Callable[[Call], Callable[[], Awaitable[object]]]


class NotFound(Exception):
    """The look-up worked, and the write is not there. Any other error leaves it in doubt."""


def is_empty(value: object) -> bool:
    """Such a value may be the look-up's way to say that it found nothing."""
    return isinstance(value, int | float | str | list | tuple | set | dict | None) and not value


class Verifier(Tool):
    def __init__(self, write: Tool, find: Find) -> None:
        """Gives `write` this verifier. `find` is as `bind`, and its work may raise `NotFound`."""
        spec, name = write.spec, f"{write.spec.name}.verify"
        kept = spec.profile.model_dump(include={"timeout_ms", "backoff_ms", "secret", "moved_from"})
        self.spec = spec.model_construct(
            name=name, parameters=spec.parameters, profile=ToolProfile(idempotent=True, **kept)
        )
        self.where, self._find = f"{write.where}: verify", find
        # A copy would keep the cached properties.
        fields = {field: getattr(spec, field) for field in type(spec).model_fields}
        write.spec = spec.model_construct(spec.model_fields_set, **fields | {"verifier": name})

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        async def look_up() -> object:
            try:
                return {"applied": True, "output": await find()}
            except NotFound:
                return {"applied": False}

        find = self._find(call)
        return look_up
