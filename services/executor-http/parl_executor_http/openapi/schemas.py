"""Makes a tool's JSON Schemas from those of a description.

In a large API nearly every schema leads to every other, so a tool can't carry all that it refers
to. Each tool's schema has a budget of bytes, spent breadth first: the outer levels are exact, and
deeper ones keep only their type. A named object is written once, in `$defs`, which ends recursion.
"""

import re
from collections import deque
from typing import Any

from pydantic_core import to_json

from parl_executor_http.openapi import keywords
from parl_executor_http.openapi.files import Files
from parl_schemas.errors import ConfigError

Schema = dict[str, Any]

_ARGUMENT_BYTES = 8000
_RESULT_BYTES = 2000
_OUTLINE_BYTES = 20  # The size of a schema that is only a type.
_MAX_DEPTH = 10
_DESCRIPTION_CHARS = 200
_ANNOTATIONS = frozenset({"description", "title", "example", "examples", "default", "deprecated"})


class Schemas:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._merged: dict[int, tuple[Any, Schema]] = {}  # Holds the node, so its id stays its own.

    def merged(self, node: Any) -> Schema:
        """One level of a schema, with its `$ref` and its `allOf` folded in."""
        if node is None or isinstance(node, bool):
            return {}
        if not isinstance(node, dict):
            raise ConfigError(f"expected a schema, not {to_json(node).decode()[:40]}")
        if id(node) in self._merged:
            return self._merged[id(node)][1]
        self._merged[id(node)] = (node, {})  # A part that refers back to this node adds nothing.
        parts = [self._files.target(node["$ref"])] if isinstance(node.get("$ref"), str) else []
        whole: Schema = {}
        for part in (*map(self.merged, [*parts, *_list(node.get("allOf"))]), node):
            fields = dict(_dict(whole.get("properties")))
            for name, rule in _dict(self._files.follow(part.get("properties"))).items():
                first = fields.setdefault(name, rule)
                if first is not rule:
                    fields[name] = {"allOf": [first, rule]}
            required = [*whole.get("required", ()), *map(str, _list(part.get("required")))]
            whole |= part | {"properties": fields, "required": list(dict.fromkeys(required))}
        if any(self._is_ref_to(branch, node) for branch in _branches(whole)):
            # A Cat that extends "a Cat or a Dog" has already made that choice.
            whole = {key: value for key, value in whole.items() if key not in ("anyOf", "oneOf")}
        self._merged[id(node)] = (node, whole)
        return whole

    def _is_ref_to(self, branch: Any, node: Any) -> bool:
        return (ref := _only_ref(branch)) is not None and self._files.target(ref) is node

    def branches(self, schema: Schema) -> list[Any]:
        """A merged schema's alternatives. Empty if they lead back to it, as no check would end."""
        own, seen = _branches(schema), set()
        waiting = list(own)
        while waiting:
            inner = _branches(self.merged(waiting.pop()))
            if inner is own:
                return []
            if inner and id(inner) not in seen:
                seen.add(id(inner))
                waiting += inner
        return own

    def fields(self, schema: Schema, hidden: str) -> dict[str, Any]:
        """A merged schema's properties, except those marked `hidden` (readOnly or writeOnly)."""
        properties = schema.get("properties", {}).items()
        return {name: rule for name, rule in properties if not self.merged(rule).get(hidden)}

    def parameters(self, arguments: dict[str, Any], required: list[str]) -> Schema:
        writer = _SchemaWriter(self, _ARGUMENT_BYTES, exact=True)
        schema = {
            "type": "object",
            "properties": {name: writer.defer(node, 0) for name, node in arguments.items()},
            "required": required,
            "additionalProperties": False,
        }
        return writer.finish(schema)

    def returns(self, node: Any) -> Schema | None:
        """Keeps only the shape, since a result is never checked against its schema."""
        writer = _SchemaWriter(self, _RESULT_BYTES, exact=False)
        return writer.finish(writer.defer(node, 0, inline=True)) or None


class _SchemaWriter:
    def __init__(self, schemas: Schemas, budget: int, exact: bool) -> None:
        self._schemas, self._left, self._exact = schemas, budget, exact
        self._waiting: deque[tuple[Schema, Any, int, bool]] = deque()
        self._names: dict[str, str] = {}
        self._defs: dict[str, Schema] = {}

    def defer(self, node: Any, depth: int, inline: bool = False) -> Schema:
        """Returns an empty schema, which `finish` fills in breadth-first order."""
        out: Schema = {}
        self._waiting.append((out, node, depth, inline))
        return out

    def finish(self, root: Schema) -> Schema:
        while self._waiting:
            self._fill(*self._waiting.popleft())
        return root | {"$defs": self._defs} if self._defs else root

    def _spend(self, cost: int) -> bool:
        if cost > self._left:
            return False
        self._left -= cost
        return True

    def _fill(self, out: Schema, node: Any, depth: int, inline: bool) -> None:
        schema = self._schemas.merged(node)
        nested = any(schema.get(key) for key in ("properties", "items", "anyOf", "oneOf"))
        ref = _only_ref(node) if nested and not inline else None
        if ref is not None and self._spend(2 * len(_def_name(ref)) + _OUTLINE_BYTES):
            out["$ref"] = f"#/$defs/{self._define(ref, depth)}"
        else:
            out |= keywords.type_only(schema)
            if self._exact and self._spend(len(to_json(rules := keywords.rules(schema)))):
                out |= rules
            if ref is None and depth < _MAX_DEPTH:
                self._object(out, schema, depth + 1)
                self._array(out, schema, depth + 1)
                self._choice(out, schema, depth + 1)
        words = keywords.first_paragraph(schema.get("description"), _DESCRIPTION_CHARS)
        # Prose must leave room for structure, and deep down it is rarely shown to a model.
        wanted = self._exact and depth < 2 and not inline and self._left > _ARGUMENT_BYTES / 4
        if words and wanted and self._spend(len(words) + _OUTLINE_BYTES):
            out["description"] = words

    def _define(self, ref: str, depth: int) -> str:
        if ref not in self._names:
            name = _def_name(ref)
            if name in self._defs:
                name += f".{len(self._defs)}"
            self._names[ref] = name
            self._defs[name] = {}
            self._fill(self._defs[name], {"$ref": ref}, depth, inline=True)
        return self._names[ref]

    def _object(self, out: Schema, schema: Schema, depth: int) -> None:
        fields = self._schemas.fields(schema, "readOnly" if self._exact else "writeOnly")
        hidden = schema.get("properties", {}).keys() - fields.keys()
        required = [name for name in schema.get("required", ()) if name not in hidden]
        cost = sum(len(name) + _OUTLINE_BYTES for name in fields) + len(to_json(required))
        # Plans refer to a result's top-level fields, so a few hundred may exceed the budget.
        own = not self._exact and depth <= 2 and cost < _ARGUMENT_BYTES and self._left > 0
        if own:
            self._left -= cost
        elif not self._spend(cost):
            return
        if fields:
            out["properties"] = {name: self.defer(rule, depth) for name, rule in fields.items()}
        if required:
            out["required"] = required
        others = schema.get("additionalProperties")
        if self._exact and not hidden and "patternProperties" not in schema:
            if others is False:
                out["additionalProperties"] = False
            elif isinstance(others, dict) and others and self._spend(2 * _OUTLINE_BYTES):
                out["additionalProperties"] = self.defer(others, depth)

    def _array(self, out: Schema, schema: Schema, depth: int) -> None:
        first, items = _list(schema.get("prefixItems")), schema.get("items")
        if (first or items) and self._spend((len(first) + 2) * _OUTLINE_BYTES):
            if first:
                out["prefixItems"] = [self.defer(item, depth) for item in first]
            if isinstance(items, dict):
                out["items"] = self.defer(items, depth)

    def _choice(self, out: Schema, schema: Schema, depth: int) -> None:
        # Never oneOf: truncated branches overlap, and many overlap to begin with.
        branches = self._schemas.branches(schema)
        if branches and self._spend((len(branches) + 1) * _OUTLINE_BYTES):
            out["anyOf"] = [self.defer(branch, depth) for branch in branches]
            if keywords.is_nullable(schema):
                out["anyOf"].append({"type": "null"})


def _only_ref(node: Any) -> str | None:
    """The `$ref` of a schema that adds no rule to it. OpenAPI 3.0 wraps one in `allOf`."""
    keys = {key for key in _dict(node) if key not in _ANNOTATIONS and not key.startswith("x-")}
    if keys == {"$ref"} and isinstance(node["$ref"], str):
        return node["$ref"]
    if keys == {"allOf"} and len(_list(node["allOf"])) == 1:
        return _only_ref(node["allOf"][0])
    return None


def _branches(schema: Schema) -> list[Any]:
    return _list(schema.get("anyOf") or schema.get("oneOf"))


def _def_name(ref: str) -> str:
    return re.sub(r"[^\w-]+", "_", ref.rstrip("#").rpartition("/")[2], flags=re.ASCII)[:60] or "_"


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
