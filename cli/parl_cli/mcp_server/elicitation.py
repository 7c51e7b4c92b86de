"""`ask_user` as the MCP client's elicitation: a form that the client shows to its user."""

from typing import Any, NamedTuple

from mcp import types

from parl_cli.questions import typed_answer
from parl_gateway.engine import Run
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome
from parl_schemas.plan_text import as_json

_FIELD = "answer"
_PLAIN_TYPES = ("string", "number", "integer", "boolean")
# All that a form's field may say. The run checks the rest.
_FIELD_KEYS = {"type", "title", "description", "minLength", "maxLength", "minimum", "maximum"}


def can_elicit(capabilities: types.ClientCapabilities | None) -> bool:
    """Naming no mode means forms."""
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


class Question(NamedTuple):
    step: int
    item: int
    args: dict[str, Any]

    @property
    def key(self) -> str:
        return f"{self.step}.{self.item}"

    def form(self, problem: str | None) -> types.ElicitRequestFormParams:
        """A form has only flat fields, so any other value is asked for as JSON text."""
        schema, fields = self.args.get("schema") or {}, self._own_fields()
        if fields is None:
            field = _field(schema | {"enum": self.args.get("choices") or schema.get("enum")})
            fields = {
                _FIELD: field or {"type": "string", "description": f"JSON: {as_json(schema)}"}
            }
            required = [_FIELD]
        else:
            required = [name for name in schema.get("required", ()) if name in fields]
        return types.ElicitRequestFormParams(
            message="\n".join(filter(None, [self.args["question"], problem])),
            requested_schema={"type": "object", "properties": fields, "required": required},
        )

    def _own_fields(self) -> dict[str, Any] | None:
        schema = {} if self.args.get("choices") else self.args.get("schema") or {}
        fields = {name: _field(part) for name, part in schema.get("properties", {}).items()}
        return fields if fields and all(fields.values()) else None

    async def answer(self, run: Run, result: types.ElicitResult, by: str | None) -> str | None:
        """Gives what is wrong with the answer, if the user should be asked again."""
        content = result.content or {}
        try:
            if result.action == "decline":
                await run.deny(self.step, None, by=by)
            elif result.action == "accept":
                value = content if self._own_fields() else content.get(_FIELD)
                value = typed_answer(self.args, value) if isinstance(value, str) else value
                await run.respond(self.step, value, item=self.item, by=by)
        except ConfigError as error:
            return str(error)
        except Conflict:  # Somebody else has answered, or it has timed out.
            pass
        return None


def open_questions(view: Outcome) -> list[Question]:
    return [
        Question(number, item, call.args or {})
        for number, step in masked(view).steps.items()
        for item, call in enumerate(step.calls)
        if call.waits_for == "answer"
    ]


def _field(schema: Any) -> dict[str, Any] | None:
    if not isinstance(schema, dict):
        return None
    if choices := schema.get("enum"):
        return {
            "type": "string",
            "enum": [c if isinstance(c, str) else as_json(c) for c in choices],
        }
    kind = schema.get("type", "string" if schema.keys() <= {"enum", *_FIELD_KEYS} else None)
    if kind not in _PLAIN_TYPES:
        return None
    return {key: value for key, value in schema.items() if key in _FIELD_KEYS} | {"type": kind}
