"""Rewrites a tool's parameters in the subset of JSON Schema that providers accept.

A rule that they refuse is loosened or put into words. The executor still checks the real schema.
"""

from typing import Any

from parl_schemas.plan_text import as_json
from parl_schemas.tools import follow_ref

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = {*_CHOICES, "allOf", "$ref", "enum", "const", "not", "if", "then", "else"}
_HOLD_A_SCHEMA = {"items", "additionalProperties", "contains", "not", "if", "then", "else"}
_HOLD_A_LIST = {*_CHOICES, "allOf", "prefixItems"}
_HOLD_A_MAP = {"properties", "patternProperties", "$defs", "definitions"}
_MAX_HOPS = 8  # Through references, which may form a cycle.


def adapt(parameters: Schema) -> tuple[Schema, str]:
    """The schema to send, and a sentence for the tool's description with the rules that it lost."""
    top = {k: v for k, v in parameters.items() if k not in _NOT_AT_THE_TOP and k != "$schema"}
    properties, required = _fields(parameters, parameters, _MAX_HOPS)
    top |= {"type": "object", "properties": properties}
    if required:
        top["required"] = required
    forms = [
        [name for name in _fields(branch, parameters, _MAX_HOPS)[1] if name not in required]
        for key in _CHOICES
        for branch in parameters.get(key, ())
    ]
    choice = ", or ".join(dict.fromkeys(" and ".join(names) for names in forms))
    return _adapt_inside(top), f"Give {choice}." if forms and all(forms) else ""


def parameter_names(parameters: Schema) -> list[str]:
    return list(_fields(parameters, parameters, _MAX_HOPS)[0])


def _fields(schema: Any, root: Schema, hops: int) -> tuple[Schema, list[str]]:
    """Every property that any form of an object has, and those that all its forms require."""
    if not isinstance(schema, dict) or not hops:
        return {}, []
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    for part in (follow_ref(schema.get("$ref"), root), *schema.get("allOf", ())):
        more, needed = _fields(part, root, hops - 1)
        properties |= {name: rule for name, rule in more.items() if name not in properties}
        required += needed
    for key in _CHOICES:
        forms = [_fields(branch, root, hops - 1) for branch in schema.get(key, ())]
        rules: dict[str, Schema] = {}
        for more, needed in forms:
            for name, rule in more.items():
                rules.setdefault(name, {})[as_json(rule)] = rule
            required += [name for name in needed if all(name in other for _, other in forms)]
        for name, each in rules.items():
            first, *others = each.values()
            properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
    return properties, list(dict.fromkeys(required))


def _adapt_inside(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if isinstance(schema.get("items"), list):  # A tuple, as drafts before 2020 write it.
        schema["prefixItems"] = schema.pop("items")
        schema.pop("additionalItems", None)
    kind = schema.get("type")
    is_array = "array" in kind if isinstance(kind, list) else kind == "array"
    if is_array and not isinstance(schema.get("items"), dict):
        first = list({as_json(item): item for item in schema.get("prefixItems", ())}.values())
        schema["items"] = {"anyOf": first} if first[1:] else first[0] if first else {}
    for bound in ("Minimum", "Maximum"):  # Draft 4 has a flag where later ones have the number.
        key = f"exclusive{bound}"
        if isinstance(schema.get(key), bool) and schema.pop(key) and bound.lower() in schema:
            schema[key] = schema.pop(bound.lower())
    for key, value in schema.items():
        if key in _HOLD_A_SCHEMA:
            schema[key] = _adapt_inside(value)
        elif key in _HOLD_A_LIST:
            schema[key] = list(map(_adapt_inside, value))
        elif key in _HOLD_A_MAP:
            schema[key] = {k: {} if v is True else _adapt_inside(v) for k, v in value.items()}
    return schema
