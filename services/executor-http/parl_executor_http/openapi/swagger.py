"""Converts Swagger 2.0's servers, parameters, bodies and responses to OpenAPI 3.

Schemas and `$ref`s are read the same way in both versions, so they are left as they are.
"""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from parl_executor.declaring.tables import located
from parl_executor_http.endpoint import FORM, JSON, base_type
from parl_executor_http.openapi.files import Files
from parl_executor_http.openapi.parts import OperationInfo, Part, Root, Server, Unsupported

_MULTIPART = "multipart/form-data"
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_SEPARATORS = {"csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|"}


class Inherited(Part):
    """The keys that an operation inherits from the root, unless it has its own."""

    schemes: list[str] | None = None
    consumes: list[str] | None = None
    produces: list[str] | None = None


class SwaggerOperationInfo(OperationInfo, Inherited):
    pass


class SwaggerRoot(Root, Inherited):
    host: str = ""
    base_path: str = Field("", alias="basePath")

    def operation(self, node: Any, files: Files) -> SwaggerOperationInfo:
        details = SwaggerOperationInfo.read(node, files)
        for key in Inherited.model_fields.keys() - details.model_fields_set:
            setattr(details, key, getattr(self, key))
        origin = self.host.rstrip("/")
        if origin and "://" not in origin:
            schemes = [scheme.lower() for scheme in details.schemes or ()]
            # Credentials go unencrypted only to an API that offers nothing else.
            is_plain = "http" in schemes and "https" not in schemes
            origin = f"{'http' if is_plain else 'https'}://{origin}"
        details.servers = [Server(url=f"{origin}/{self.base_path.lstrip('/')}")]
        return details


class _Value(Part):
    """A parameter, or a list's items. The keys that are not listed here form its schema."""

    model_config = ConfigDict(extra="allow")

    collection_format: Literal["csv", "ssv", "tsv", "pipes", "multi"] = Field(
        "csv", alias="collectionFormat"
    )
    items: "_Value | None" = None

    @property
    def keywords(self) -> dict[str, Any]:
        return self.model_extra or {}


class _Parameter(_Value):
    name: str
    place: Literal["path", "query", "header", "formData", "body"] = Field(alias="in")
    required: bool = False
    description: str = ""
    rules: Any = Field(None, alias="schema")


class _Response(Part):
    rules: Any = Field(None, alias="schema")


def upgrade(details: SwaggerOperationInfo, files: Files) -> OperationInfo:
    with located("parameters"):
        every = [_Parameter.read(written, files) for written in details.parameters]
    # An operation's parameter replaces its path's.
    declared = list({(each.place, each.name): each for each in every}.values())
    bodies = [each for each in declared if each.place == "body"]
    fields = [each for each in declared if each.place == "formData"]
    if len(bodies) + bool(fields) > 1:
        raise Unsupported("has more than one body")
    body = None
    if bodies:
        body = _content(details.consumes or [JSON], bodies[0].rules)
        body |= {"required": bodies[0].required, "description": bodies[0].description}
    elif fields:
        body = _form(fields, details.consumes or [])
    parameters = [
        {"name": p.name, "in": p.place, "required": p.required, "schema": _schema(p)} | _encoding(p)
        for p in declared
        if p.place not in ("body", "formData")
    ]
    with located("responses"):
        responses = {
            status: _content(details.produces or ["*/*"], _Response.read(written, files).rules)
            for status, written in details.responses.items()
            if status.startswith("2") or status == "default"
        }
    changes = {"parameters": parameters, "body": body, "responses": responses}
    return details.model_copy(update=changes)


def _content(media_types: list[str], rules: Any) -> dict[str, Any]:
    return {"content": {name: {"schema": rules} for name in media_types}}


def _form(fields: list[_Parameter], consumes: list[str]) -> dict[str, Any]:
    offered = set(map(base_type, consumes))
    uploads = [each for each in fields if each.keywords.get("type") == "file"]
    needs_multipart = FORM not in offered and (uploads or _MULTIPART in offered)
    fields = [each for each in fields if each not in uploads]
    if needs_multipart or not fields or any(each.required for each in uploads):
        return _content([_MULTIPART], None)
    required = [each.name for each in fields if each.required]
    schema = {
        "type": "object",
        "properties": {each.name: _schema(each) for each in fields},
        "required": required,
        "additionalProperties": False,
    }
    encoding = {each.name: _encoding(each) for each in fields}
    return {"content": {FORM: {"schema": schema, "encoding": encoding}}, "required": bool(required)}


def _schema(parameter: _Parameter) -> Any:
    # Only a body may have `schema`, but generators give it to others too.
    schema = parameter.rules if isinstance(parameter.rules, dict) else _keywords(parameter)
    return schema | {"description": parameter.description} if parameter.description else schema


def _keywords(value: _Value) -> dict[str, Any]:
    schema = dict(value.keywords)
    if value.items is not None:
        schema["items"] = _keywords(value.items)
    choices = schema.get("enum")
    is_of_items = isinstance(choices, list) and not any(isinstance(c, list) for c in choices)
    if schema.get("type") == "array" and is_of_items:
        # Some generators put the items' choices on the list, where no list could match them.
        schema["items"] = {"enum": schema.pop("enum")} | schema.get("items", {})
    return schema


def _encoding(parameter: _Parameter) -> dict[str, Any]:
    """Swagger joins a list with commas by default, where OpenAPI 3 would repeat the key."""
    inner, items = "", parameter.items
    while items is not None and items.keywords.get("type") == "array":
        inner, items = inner + _SEPARATORS.get(items.collection_format, ","), items.items
    return {
        "style": _STYLES.get(parameter.collection_format),
        "explode": parameter.collection_format == "multi",
        "x-separators": inner,
    }
