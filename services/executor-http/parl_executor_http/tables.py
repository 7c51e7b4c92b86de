"""Declares a tool from an `[http.NAME]` table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import ConfigDict, Field, field_validator
from pydantic_core import from_json, to_json

from parl_executor.declaring.auth import check_header_name
from parl_executor.declaring.schemas import Validator, check_schema, check_syntax
from parl_executor.declaring.tables import CommonKeys, Table, located, read_table
from parl_executor.tool import BadArguments
from parl_executor_http.endpoint import FORM, JSON, PLACEHOLDER, UNTYPED, Address, Endpoint, Slot
from parl_executor_http.options import READS, Options, method_profile
from parl_executor_http.tool import Declaration, http_spec
from parl_schemas.errors import ConfigError, suggest

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "any")
# JSON Schema ignores unknown keywords, which would hide a misspelling. These are known too.
_ANNOTATIONS = ("description", "title", "default", "examples", "deprecated", "then", "else")


class HttpTable(Options, CommonKeys):
    url: str
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    body: Literal["json", "form"] | None = None
    returns: dict[str, Any] | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.upper() if isinstance(value, str) else value


class Parameter(Table):
    """One entry of `parameters`. The keys that are not listed here form its JSON Schema."""

    model_config = ConfigDict(extra="allow")

    place: Literal["query", "header", "body", "whole_body"] | None = Field(None, alias="in")
    name: str | None = Field(None, alias="as")
    style: str | None = None
    explode: bool | None = None
    optional: bool = False

    @property
    def rules(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def may_be_absent(self) -> bool:
        return self.optional and not {"default", "const"} & self.rules.keys()


def declare(where: str, name: str, values: Mapping[str, Any]) -> Declaration:
    with located(where):
        table, profile = read_table(values, HttpTable)
        method = table.method or ("POST" if table.body else "GET")
        if table.body and method in READS:
            raise ConfigError(f"body: a {method} has no body")
        with located("url"):
            address, slots = _url_slots(Address.parse(table.url))
        table.verify()
        templated = PLACEHOLDER.findall(address.query)
        # In the order of the URL, as that is the order of positional arguments.
        parameters = dict.fromkeys(
            PLACEHOLDER.findall(table.url), Parameter.model_validate(UNTYPED)
        )
        written, root = _split_schema(table.parameters)
        has_body = table.body or method in ("POST", "PUT", "PATCH")
        for argument, value in written.items():
            with located(f"parameters.{argument}"):
                parameter = _parameter(value, root)
                if argument in parameters:
                    slots = [_restyle(s, parameter) if s.argument == argument else s for s in slots]
                    needed = any(s.argument == argument and s.place == "path" for s in slots)
                    if parameter.may_be_absent and (needed or argument in templated):
                        raise ConfigError("the url needs it, so it can't be optional")
                else:
                    slots.append(_slot(argument, parameter, "body" if has_body else "query"))
                parameters[argument] = parameter
        _check_slots(slots, method, table)
        defaults = {
            argument: p.rules[key]
            for key in ("default", "const")
            for argument, p in parameters.items()
            if key in p.rules
        }
        endpoint = Endpoint(
            method,
            address,
            slots,
            table,
            media_type=FORM if table.body == "form" else JSON,
            needs_body=any(slot.place == "body" for slot in slots),
            defaults=defaults,
        )
        if table.returns is not None:
            check_syntax("returns", table.returns, own_dialect=False)
        spec = http_spec(
            table.name or name,
            method_profile(method, profile) | profile,
            description=table.description or "",
            parameters=_schema(parameters, root),
            returns=table.returns,
            keyed=bool(table.keyed),
        )
        return Declaration(where, spec, endpoint, table)


def _url_slots(address: Address) -> tuple[Address, list[Slot]]:
    """`key={name}` becomes a parameter of the query, so that it may be a list or be left out."""
    slots = [Slot.of(name, "path", name, None, None) for name in PLACEHOLDER.findall(address.path)]
    kept = []
    for pair in address.query.split("&"):
        key, _, value = pair.partition("=")
        if "{" in key:
            raise ConfigError("a placeholder can't be a key of the query, only a value")
        if found := PLACEHOLDER.fullmatch(value):
            slots.append(Slot(found[1], "query", unquote(key)))
        else:
            kept.append(pair)
    return replace(address, query="&".join(kept)), slots


def _split_schema(written: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns each parameter, and the other keywords if `parameters` is a whole JSON Schema."""
    written = from_json(to_json(written))  # TOML has dates, and JSON has not.
    if written.get("type") != "object" or not isinstance(written.get("properties"), dict):
        return written, {}
    check_schema(written)
    required = written.pop("required", ())
    return {
        name: (rules if isinstance(rules, dict) else {}) | {"optional": name not in required}
        for name, rules in written.pop("properties").items()
    }, written


def _parameter(value: Any, root: dict[str, Any]) -> Parameter:
    from jsonschema import Draft202012Validator

    if isinstance(value, str):
        value = {"type": value}
    elif isinstance(value, list):
        value = {"enum": value}
    elif not isinstance(value, dict):
        raise ConfigError('expected a type such as "integer", a list of choices, or a table')
    if isinstance(short := value.get("type"), str):
        others = {key: item for key, item in value.items() if key != "type"}
        value = _short_type(short.removesuffix("?")) | others
        if short.endswith("?"):
            value["optional"] = True
    parameter = Parameter.model_validate(value)
    if isinstance(parameter.rules.get("required"), bool):
        raise ConfigError("a parameter is required unless it has a default or optional = true")
    known = [*Draft202012Validator.VALIDATORS, *_ANNOTATIONS, "in", "as", "style", "optional"]
    for key in parameter.rules:
        if key not in known and not key.startswith(("$", "x-")) and not root:
            raise ConfigError(f"{key} is not a key of a parameter{suggest(key, known)}")
    return parameter


def _short_type(short: str) -> dict[str, Any]:
    if short.endswith("[]"):
        return {"type": "array", "items": _short_type(short.removesuffix("[]"))}
    if short not in _TYPES:
        raise ConfigError(f"{short} is not a type; expected one of {', '.join(_TYPES)}")
    return {} if short == "any" else {"type": short}


def _restyle(slot: Slot, parameter: Parameter) -> Slot:
    if parameter.place or parameter.name:
        raise ConfigError("the url says where it goes, so it takes neither in nor as")
    return Slot.of(slot.argument, slot.place, slot.name, parameter.style, parameter.explode)


def _slot(argument: str, parameter: Parameter, usual: str) -> Slot:
    place, name = parameter.place or usual, parameter.name or argument
    if place == "header":
        check_header_name("as", name)
    return Slot.of(argument, place, name, parameter.style, parameter.explode)


def _check_slots(slots: list[Slot], method: str, options: Options) -> None:
    in_body = [slot for slot in slots if slot.place in ("body", "whole_body")]
    for slot in slots:
        with located(f"parameters.{slot.argument}"):
            if options.reserves(slot.place, slot.name):
                raise ConfigError(f"an argument can't set {slot.name} in the {slot.place}")
            if slot in in_body and method in READS:
                raise ConfigError(f"a {method} has no body")
            if slot.place == "whole_body" and len(in_body) > 1:
                raise ConfigError("it is the whole body, so no other parameter can go there")


def _schema(parameters: dict[str, Parameter], root: dict[str, Any]) -> dict[str, Any]:
    shown = {name: p for name, p in parameters.items() if "const" not in p.rules}
    schema = root | {
        "type": "object",
        "properties": {name: p.rules for name, p in shown.items()},
        "required": [n for n, p in shown.items() if not p.optional and "default" not in p.rules],
        "additionalProperties": False,
    }
    check_schema(schema)
    defaults = {name: p.rules["default"] for name, p in shown.items() if "default" in p.rules}
    try:
        Validator({key: schema[key] for key in ("properties", "$defs") if key in schema}).check(
            {name: value for name, value in defaults.items() if value is not None}
        )
    except BadArguments as error:
        raise ConfigError(f"parameters.{error}, though it is the default") from None
    return schema
