"""JSON values as the types that a tool's schema gives them: `"9.00"` may be a decimal."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

from parl_schemas.tools import follow_ref
from parl_schemas.values import plain

# The pydantic-core type that reads each format of text.
_FORMATS = {
    **dict.fromkeys(("decimal", "int32", "int64", "uint64", "float", "double"), "decimal"),
    "date-time": "datetime",
    "date": "date",
    "time": "time",
    "duration": "timedelta",
    "uuid": "uuid",
}
_DECIMAL_PATTERN = "^(?!^[-+.]*$)[+-]?0*"  # Pydantic 2.12 marks a Decimal only with this.
_MAX_OPTIONS = 64  # This also ends the walk of a schema that refers to itself.
_MAX_DIGITS = 4300
_MAX_DECODED_DEPTH = 16  # Decoding adds levels to a value, and a snapshot's depth is limited.
_COMBINERS = ("anyOf", "oneOf", "allOf")
_MORE_FIELDS = ("patternProperties", "unevaluatedProperties", "dependentSchemas", "if", *_COMBINERS)

JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class Shape(NamedTuple):
    """What a JSON Schema says about one place in a value. Empty `options` mean it is unknown."""

    options: list[dict[str, Any]]
    root: dict[str, Any]
    complete: bool = False
    """Whether the options cover every possible value, null included, so that a value outside them
    may be refused. If the schema leaves any doubt, a complete shape has no options."""

    @classmethod
    def of(cls, schema: dict[str, Any] | None, complete: bool = False) -> "Shape":
        return cls([], schema or {}, complete)._either([schema])

    def _either(self, schemas: list[Any]) -> "Shape":
        options: list[dict[str, Any]] = []
        for _ in range(_MAX_OPTIONS):
            if not schemas:
                return Shape(options, self.root, self.complete)
            schema = schemas.pop()
            if not isinstance(schema, dict) or (self.complete and _is_unclear(schema)):
                break
            if "$ref" in schema:
                schemas.append(follow_ref(schema["$ref"], self.root))
            elif "type" not in schema and (parts := _parts(schema)):
                schemas += parts
            elif self.complete or schema.get("type") != "null":
                options.append(schema)
        return Shape([], self.root, self.complete)

    def at(self, key: str | int) -> "Shape":
        """The shape of a field or an item."""
        found = []
        for option in self.options:
            if isinstance(key, int) and "array" in _types(option):
                first = option.get("prefixItems", ())
                rest = None if self.complete and first and key < 0 else option.get("items")
                found.append(first[key] if 0 <= key < len(first) else rest)
            elif str(key) in option.get("properties", ()):
                found.append(option["properties"][str(key)])
            elif self.complete:
                if not _lacks(option, key):
                    is_mixed = any(word in option for word in _MORE_FIELDS)
                    found.append(None if is_mixed else option.get("additionalProperties"))
            elif option.get("additionalProperties") or not _types(option):
                found.append(option.get("additionalProperties"))
        return self._either(found)

    @property
    def item(self) -> "Shape":
        """The shape of any item of this list. Only for a complete shape."""
        return self.at(-1)

    def listed(self) -> "Shape":
        """The shape of a list of such values."""
        return self._replace(options=[{"type": "array", "items": {"anyOf": self.options}}])

    def lacks(self, key: str | int) -> bool:
        """Whether no value of a complete shape has this field or item."""
        return bool(self.options) and all(_lacks(option, key) for option in self.options)

    @property
    def fields(self) -> list[str]:
        return list({name: 0 for option in self.options for name in option.get("properties", ())})

    @property
    def types(self) -> set[str]:
        """The JSON types that the value may have. Empty if they are unknown."""
        each = [_sure_types(option) for option in self.options]
        return set().union(*each) if all(each) else set()

    @property
    def text_kind(self) -> str | None:
        """What text in this place stands for: `str`, or a type for `read_as`. None if unknown."""
        texts = [o for o in self.options if _types(o) & {"string"} or not _types(o)]
        kinds = {_text_kind(option) for option in texts}
        return kinds.pop() if len(kinds) == 1 else None


def _parts(schema: dict[str, Any]) -> list[Any]:
    return [part for key in _COMBINERS for part in schema.get(key, ())]


def _types(schema: dict[str, Any]) -> set[str]:
    named = schema.get("type", ["object"] if "properties" in schema else [])
    return {named} if isinstance(named, str) else set(named)


def _sure_types(schema: dict[str, Any]) -> set[str]:
    if "type" in schema:
        named = _types(schema)
        return named if named <= set(JSON_TYPES.values()) else set()
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {JSON_TYPES.get(type(choice), "string") for choice in choices}


def _is_unclear(schema: dict[str, Any]) -> bool:
    """Whether the schema has its own root for `$ref`s, or adds fields to those of other schemas."""
    extends = "$ref" in schema or ("type" not in schema and bool(_parts(schema)))
    return "$id" in schema or (extends and "properties" in schema)


def _lacks(schema: dict[str, Any], key: str | int) -> bool:
    types = _sure_types(schema)
    if not types or (isinstance(key, int) and "array" in types):
        return False
    if "object" not in types:
        return True
    if str(key) in schema.get("properties", ()) or any(word in schema for word in _MORE_FIELDS):
        return False
    # A title marks a schema generated from a class, whose fields are all listed though Pydantic
    # does not say so. A schema that people wrote may list only some of the fields.
    is_class = "title" in schema and bool(schema.get("properties"))
    return schema.get("additionalProperties", not is_class) is False


def _text_kind(schema: dict[str, Any]) -> str | None:
    if str(schema.get("pattern")).startswith(_DECIMAL_PATTERN):
        return "decimal"
    is_text = "type" in schema or "enum" in schema or "const" in schema
    return _FORMATS.get(str(schema.get("format")), "str" if is_text else None)


@cache
def _reader(kind: Any) -> SchemaValidator:
    return SchemaValidator({"type": kind})


def read_as(kind: str, value: Any) -> Any:
    """The value parsed as that pydantic-core type, or None if it is not of that type."""
    with suppress(ValidationError):
        return _reader(kind).validate_python(value)
    return None


def as_received(value: Any, shape: Shape, floats: bool = False) -> Any:
    """A canonical form, equal for all arguments that reach a tool as the same values: defaults are
    filled in, and `5.0` or `"05"` becomes `5` where the tool takes a number. A fraction
    becomes text, unless `floats` is set and the tool does not take it as a Decimal."""
    if isinstance(value, dict):
        fields = shape.options[0].get("properties", {}) if len(shape.options) == 1 else {}
        given = {k: s["default"] for k, s in fields.items() if type(s) is dict and "default" in s}
        return {k: as_received(item, shape.at(k), floats) for k, item in (given | value).items()}
    if isinstance(value, list):
        return [as_received(item, shape.at(index), floats) for index, item in enumerate(value)]
    types = {name for option in shape.options for name in _types(option)}
    if types == {"boolean"}:
        kind = "bool"
    elif "number" in types or types == {"integer"}:  # A Decimal takes a number or text.
        kind = "decimal"
    else:
        kind = shape.text_kind or "str"
    read = None if kind == "str" or value is None else read_as(kind, value)
    canonical = canonical_value(found := value if read is None else read)
    is_fraction = floats and isinstance(canonical, str) and isinstance(found, float | Decimal)
    return float(found) if is_fraction and shape.text_kind != "decimal" else canonical


def read_json(text: str) -> Any:
    """Parses a model's JSON. Raises ValueError for a repeated key, or a value no run can carry."""
    try:
        # Not strict, as models write raw newlines in strings.
        value = json.loads(text, object_pairs_hook=unique_keys, strict=False)
    except RecursionError:
        raise ValueError("it has too many levels") from None
    return plain(value, 8 * len(text) + 32)[0]


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def decoded(value: Any, shape: Shape, depth: int = 0) -> Any:
    """Parses each list or object that was sent as a JSON string, where the complete shape wants
    that type and allows no string."""
    if not shape.options or depth > _MAX_DECODED_DEPTH:
        return value
    if isinstance(value, str):
        if not value.lstrip().startswith(("[", "{")) or "string" in (types := shape.types):
            return value
        try:
            read = read_json(value)
        except ValueError:
            return value
        return decoded(read, shape, depth + 1) if JSON_TYPES[type(read)] in types else value

    def part(key: str | int, item: Any) -> Any:
        is_text = isinstance(item, str)
        may_change = item.lstrip()[:1] in ("[", "{") if is_text else isinstance(item, list | dict)
        return decoded(item, shape.at(key), depth + 1) if may_change else item

    if isinstance(value, list):
        return [part(index, item) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: part(key, item) for key, item in value.items()}
    return value


def canonical_value(value: Any) -> Any:
    """The value as JSON data, in a form that is the same for equal Python values."""
    if isinstance(value, float):
        value = Decimal(repr(value))
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < _MAX_DIGITS:
        return int(value) if value == int(value) else f"{value:f}".rstrip("0")
    if isinstance(value, datetime) and value.tzinfo is not None:
        with suppress(OverflowError):
            value = value.astimezone(UTC)
    return to_jsonable_python(value, fallback=str)
