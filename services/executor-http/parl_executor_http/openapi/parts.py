"""Models of the parts of an OpenAPI 3 description that PARL reads."""

from functools import cache
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from parl_executor_http.openapi.files import Files


class Unsupported(Exception):
    """The operation is valid, but can't be a tool. Completes the sentence "It ..."."""


class Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    @classmethod
    def read(cls, node: Any, files: Files) -> Self:
        return cls.model_validate(node, context=files)

    @model_validator(mode="before")
    @classmethod
    def _follow_refs(cls, value: Any, info: ValidationInfo) -> Any:
        """Follows `$ref`s, which split descriptions put anywhere, even where OpenAPI allows none.
        Drops nulls, since in YAML a key with nothing after it is null."""
        files: Files | None = info.context
        if files is None:
            return value
        if not isinstance(value := files.resolve(value), dict | None):
            raise ValueError("expected an object")
        typed = _typed_keys(cls)
        return {
            key: files.follow(item) if key in typed else item
            for key, item in (value or {}).items()
            if item is not None
        }


@cache
def _typed_keys(part: type[Part]) -> set[str]:
    """A field of type Any keeps its `$ref`, which is followed only if a tool needs it."""
    return {f.alias or name for name, f in part.model_fields.items() if f.annotation is not Any}


class Variable(Part):
    default: str | None = None
    enum: list[str] = []


class Server(Part):
    url: str
    variables: dict[str, Variable] = {}


class Encoding(Part):
    style: str | None = None
    explode: bool | None = None
    # Only from Swagger: see `Slot.separators`.
    separators: str = Field(default="", alias="x-separators")


class Media(Part):
    rules: Any = Field(None, alias="schema")
    encoding: dict[str, Encoding] = {}


class Content(Part):
    """A request's body, or a response."""

    content: dict[str, Media] = {}
    required: bool = False
    description: str = ""


class Parameter(Content, Encoding):
    name: str
    place: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    rules: Any = Field(None, alias="schema")


class OperationInfo(Part):
    """An operation, or the part of a path item that its operations inherit."""

    id: str = Field("", alias="operationId")
    summary: str = ""
    description: str = ""
    tags: list[str] = []
    servers: list[Server] = []
    parameters: list[Any] = []
    body: Any = Field(None, alias="requestBody")
    responses: dict[str, Any] = {}


class Root(Part):
    servers: list[Server] = []
    paths: dict[str, Any] = {}

    def operation(self, node: Any, files: Files) -> OperationInfo:
        return OperationInfo.read(node, files)
