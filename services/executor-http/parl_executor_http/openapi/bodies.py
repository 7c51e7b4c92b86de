"""An operation's request body: the media type that it is sent as, and its arguments."""

from dataclasses import dataclass, replace
from typing import Any

from parl_executor_http.endpoint import FORM, JSON, Slot, base_type, is_json
from parl_executor_http.openapi import keywords
from parl_executor_http.openapi.arguments import Argument
from parl_executor_http.openapi.parts import Content, Encoding, Media, Unsupported
from parl_executor_http.openapi.schemas import Schemas

_MAX_FIELDS = 100  # A body with more fields is one argument, so its schema can be truncated.
_WHOLE = Slot("body", "whole_body", "body")
_JSON_PATCH = "application/json-patch+json"
_PATCH_OPERATIONS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {
            "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string"},
            "value": {},
            "from": {"type": "string"},
        },
        "required": ["op", "path"],
    },
}


@dataclass(frozen=True, slots=True)
class Body:
    media_type: str
    arguments: list[Argument]
    list_media_type: str | None = None


class Bodies:
    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas

    def translate(self, body: Content) -> Body:
        offered = {
            name: body.content[name]
            for name in sorted(body.content, key=lambda name: base_type(name) != JSON)
            if self._schemas.merged(body.content[name].rules).get("format") != "binary"
        }
        if in_json := {name: media for name, media in offered.items() if is_json(name)}:
            return self._json(in_json, body.required)
        for name, media in offered.items():
            if base_type(name) in (FORM, "*/*"):
                return Body(_concrete(name), self._arguments(media, body.required))
        for name in filter(_is_text, offered):
            name = "text/plain" if "*" in name else name
            rules = {"type": "string", "description": f"As {base_type(name)}. {body.description}"}
            return Body(name, [Argument(_WHOLE, rules, body.required)])
        raise Unsupported(f"takes a body of {', '.join(body.content)}")

    def _json(self, offered: dict[str, Media], required: bool) -> Body:
        """An API may take a list under one type, and an object under another.

        A JSON Patch is a list whatever its schema says: Kubernetes describes it as an object.
        """
        first = next(iter(offered))
        arrays = [name for name, media in offered.items() if self._is_array(media)]
        for_lists = [name for name in offered if name in arrays or base_type(name) == _JSON_PATCH]
        of_object = next((name for name in offered if name not in for_lists), first)
        arguments = self._arguments(offered[of_object], required)
        has_fields = all(each.slot.place == "body" for each in arguments)
        if not for_lists or of_object in arrays or (has_fields and first not in arrays):
            return Body(_concrete(of_object), arguments)
        of_list = for_lists[0]
        object_type, list_type = _concrete(of_object), _concrete(of_list)
        rules: dict[str, Any] = {
            "anyOf": [
                offered[of_object].rules or {"type": "object"},
                offered[of_list].rules if of_list in arrays else _PATCH_OPERATIONS,
            ],
            "description": f"An object is sent as {object_type}, and a list as {list_type}.",
        }
        return Body(object_type, [Argument(_WHOLE, rules, required)], list_type)

    def _is_array(self, media: Media) -> bool:
        return set(keywords.types(self._schemas.merged(media.rules))) - {"null"} == {"array"}

    def _arguments(self, media: Media, required: bool) -> list[Argument]:
        """One argument for each field if the schema lists them all, or else one for the body."""
        schema = self._schemas.merged(media.rules)
        fields = self._schemas.fields(schema, "readOnly")
        open_ended = any(
            schema.get(key) not in (None, False)
            for key in ("anyOf", "oneOf", "additionalProperties", "patternProperties")
        )
        unlisted = set(schema.get("required", ())) - schema.get("properties", {}).keys()
        closed = schema.get("additionalProperties") is False
        if open_ended or unlisted or len(fields) > _MAX_FIELDS or not (fields or closed):
            styled = tuple(self._slot(name, fields.get(name), media) for name in media.encoding)
            return [Argument(replace(_WHOLE, fields=styled), media.rules, required)]
        return [
            Argument(self._slot(name, rules, media), rules, required and name in schema["required"])
            for name, rules in fields.items()
        ]

    def _slot(self, name: str, rules: Any, media: Media) -> Slot:
        encoding = media.encoding.get(name, Encoding())
        style = encoding.style
        is_object = "object" in keywords.types(self._schemas.merged(rules))
        if style is None and encoding.explode is None and is_object:
            style = "json"  # OpenAPI's default for an object in a form.
        return Slot.of(name, "body", name, style, encoding.explode, encoding.separators)


def _concrete(media_type: str) -> str:
    return JSON if "*" in media_type else media_type


def _is_text(media_type: str) -> bool:
    name = base_type(media_type)
    return name.startswith("text/") or name.endswith(("xml", "yaml", "ndjson", "graphql"))
