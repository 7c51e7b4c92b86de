"""The tools that one request may use, as a model is shown them."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any
from zlib import crc32

from parl_planner.grammar import Grammar
from parl_planner.provider_schemas import adapt, parameter_names
from parl_planner.tool_search import ToolIndex, first_sentence
from parl_schemas.built_ins import SEARCH
from parl_schemas.catalog import Catalog
from parl_schemas.plan_text import as_json, python_names
from parl_schemas.tools import ToolSpec, follow_ref

_NOT_IN_NATIVE_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_NOT_IN_PARAMETER_NAMES = re.compile(r"[^a-zA-Z0-9_.-]")
_NATIVE_NAME_CHARS = 64
_TEXT_CHARS, _FIELD_CHARS, _RETURNS_CHARS = 200, 60, 120  # In brief.
MAX_CHAT_TOOLS = 128  # In one request to OpenAI's chat API.


class Toolset:
    def __init__(
        self, catalog: Catalog, only: frozenset[str] | None, may_ask: bool = False
    ) -> None:
        self._catalog = catalog
        self._is_brief = False
        # Sorted, so that a prompt's prefix is the same whatever order they were given in.
        self.specs = {name: catalog.tools[name] for name in sorted(catalog.chosen(only, may_ask))}

    @property
    def can_search(self) -> bool:
        return SEARCH in self._catalog.machine_tools

    def in_brief(self, names: Mapping[str, bool]) -> "Toolset":
        """Some of these tools, with their long texts cut so that more of them fit. Only those that
        are marked true keep their parameters' descriptions."""
        some = Toolset(self._catalog, frozenset())
        some.specs = {
            name: _brief(self._catalog.tools[name], names[name]) for name in sorted(names)
        }
        some._is_brief = True
        return some

    def size(self, is_native: bool) -> int:
        """The characters that the tools take up in a request."""
        return self._native_size if is_native else len(self.listing)

    @cached_property
    def _native_size(self) -> int:
        return len(as_json(self.definitions))

    @cached_property
    def index(self) -> ToolIndex:
        return ToolIndex(self.specs.values())

    @cached_property
    def undoable(self) -> set[str]:
        return {name for name, spec in self._catalog.tools.items() if spec.profile.undo}

    def has_effects(self, tool: str) -> bool:
        return self._catalog.tools[tool].profile.ledgered

    @cached_property
    def listing(self) -> str:
        return "\n".join(_signature(s, self._is_brief) for s in self.specs.values()) or "(none)"

    @cached_property
    def python_listing(self) -> str:
        """With each name as Python must write it."""
        names = {own: python for python, own in self._catalog.python_names.items()}
        specs = (_in_python(spec, names[name]) for name, spec in self.specs.items())
        return "\n".join(_signature(spec, self._is_brief) for spec in specs) or "(none)"

    @cached_property
    def grammar(self) -> Grammar:
        return Grammar(self.specs.values())

    @cached_property
    def by_native_name(self) -> dict[str, ToolSpec]:
        """The tools by the names that providers accept: no dots, only ASCII, and not too long."""
        aliases = _aliases(self.specs, _NOT_IN_NATIVE_NAMES)
        return {aliases.get(name, name): spec for name, spec in self.specs.items()}

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        """The `tools` of a request for native calls."""
        return [_definition(name, spec) for name, spec in self.by_native_name.items()]


def parameter_aliases(spec: ToolSpec) -> dict[str, str]:
    """Aliases for parameters such as `created[gte]`, which Anthropic refuses, even via a proxy."""
    return _aliases(parameter_names(spec.parameters), _NOT_IN_PARAMETER_NAMES)


def _aliases(names: Collection[str], refused: re.Pattern[str]) -> dict[str, str]:
    """An alias for each name that is too long or has a refused character."""
    aliases: dict[str, str] = {}
    for name in names:
        alias = refused.sub("_", name)[:_NATIVE_NAME_CHARS]
        if alias != name:
            if alias in names or alias in aliases.values():
                alias = f"{alias[: _NATIVE_NAME_CHARS - 9]}_{crc32(name.encode()):08x}"
            aliases[name] = alias
    return aliases


def _definition(name: str, spec: ToolSpec) -> dict[str, Any]:
    aliases = parameter_aliases(spec)
    parameters, choice = adapt(spec.parameters)
    renamed = [f"{alias} stands for {real}." for real, alias in aliases.items()]
    parameters["properties"] = {aliases.get(k, k): v for k, v in parameters["properties"].items()}
    if "required" in parameters:
        parameters["required"] = [aliases.get(key, key) for key in parameters["required"]]
    description = "\n".join(filter(None, [spec.description, choice, *renamed]))
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _brief(spec: ToolSpec, in_detail: bool) -> ToolSpec:
    def cut(schema: Any) -> Any:
        if isinstance(schema, list):
            return list(map(cut, schema))
        if not isinstance(schema, dict):
            return schema
        schema = {key: cut(part) for key, part in schema.items()}
        if isinstance(text := schema.get("description"), str):
            del schema["description"]
            schema |= {"description": _clip(text, _FIELD_CHARS)} if in_detail else {}
        return schema

    about = _clip(spec.description if in_detail else first_sentence(spec.description), _TEXT_CHARS)
    return spec.model_copy(update={"description": about, "parameters": cut(spec.parameters)})


def _clip(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]}..."


def _in_python(spec: ToolSpec, name: str) -> ToolSpec:
    schema = spec.parameters
    fields, required = schema.get("properties", {}), schema.get("required", ())
    names = python_names(fields)
    schema = schema | {
        "properties": {python: fields[own] for python, own in names.items()},
        "required": [python for python, own in names.items() if own in required],
    }
    return spec.model_copy(update={"name": name, "parameters": schema})


def _signature(spec: ToolSpec, is_brief: bool) -> str:
    line = f"- {spec.name}({_fields(spec.parameters, spec.parameters, 0)})"
    if spec.returns and (returns := _type(spec.returns, spec.returns, 0)) not in ("object", "any"):
        line += f" -> {_clip(returns, _RETURNS_CHARS) if is_brief else returns}"
    if spec.description:
        line += f": {' '.join(spec.description.split())}"
    for name, schema in spec.parameters.get("properties", {}).items():
        if isinstance(schema, dict) and schema.get("description"):
            line += f"\n    {name}: {' '.join(schema['description'].split())}"
    return line


def _fields(schema: dict[str, Any], root: dict[str, Any], depth: int) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type(field, root, depth + 1)}"
        for name, field in schema.get("properties", {}).items()
    )


def _type(schema: Any, root: dict[str, Any], depth: int) -> str:
    """A schema as a type, in far fewer tokens than its JSON. `depth` ends a recursive schema."""
    if not isinstance(schema, dict) or depth > 6:
        return "any"
    if "$ref" in schema:
        return _type(follow_ref(schema["$ref"], root), root, depth + 1)
    if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " | ".join(map(as_json, values))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(_type(option, root, depth + 1) for option in options)
    if schema.get("properties"):
        return f"{{{_fields(schema, root, depth)}}}"
    kind = schema.get("type", "any")
    if kind == "array":
        return f"list[{_type(schema.get('items'), root, depth + 1)}]"
    return " | ".join(kind) if isinstance(kind, list) else str(schema.get("format", kind))
