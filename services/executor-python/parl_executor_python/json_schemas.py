"""Where a tool's JSON Schemas differ from those that Pydantic would write."""

from contextlib import suppress
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import Doc

from parl_executor_python.annotations import unwrapped


class ToolSchemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Marks the format, or a plan could not tell a Decimal result from text."""
        written = super().decimal_schema(schema)
        return {"type": "string", "format": "decimal"} if self.mode == "serialization" else written

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return self._of_class(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return self._of_class(super().dataclass_schema(schema), schema["cls"])

    def _of_class(self, written: dict[str, Any], owner: type) -> dict[str, Any]:
        """Allows other fields if a result may be of a subclass, or has its own serializer."""
        decorators = getattr(owner, "__pydantic_decorators__", None)
        is_open = bool(owner.__subclasses__() or (decorators and decorators.model_serializers))
        if self.mode == "serialization" and is_open and "properties" in written:
            written["additionalProperties"] = True
        return _described(written, owner)

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        """A function's parameters are described as a TypedDict too."""
        return _described(super().typed_dict_schema(schema), schema.get("cls"))


def _described(schema: dict[str, Any], owner: type | None) -> dict[str, Any]:
    """Adds the descriptions that Pydantic ignores, as in `Annotated[str, "the shelf code"]`."""
    properties = schema.get("properties", {})
    for name, hint in _fields(owner).items():
        texts = list(filter(None, map(_text, unwrapped(hint)[1])))
        if texts and name in properties:
            properties[name].setdefault("description", texts[-1])
    return schema


def _fields(owner: type | None) -> dict[str, Any]:
    if owner is None:
        return {}
    if issubclass(owner, BaseModel):
        return {
            field.alias or name: Annotated[field.annotation, None, *field.metadata]
            for name, field in owner.model_fields.items()
        }
    with suppress(NameError):  # Only Pydantic sees the names in the scope that defined the class.
        return get_type_hints(owner, include_extras=True)
    return {}


def _text(metadata: Any) -> str | None:
    if isinstance(metadata, FieldInfo):  # Inside `| None`, Pydantic would put this on the branch.
        return metadata.description
    if isinstance(metadata, Doc):
        return metadata.documentation
    return metadata if isinstance(metadata, str) else None
