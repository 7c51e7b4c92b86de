"""Binds a call's arguments to its tool's parameters, and refuses what plainly does not fit."""

from typing import Any

from parl_schemas.errors import suggest
from parl_schemas.shapes import Shape, decoded
from parl_schemas.tools import ToolSpec

from .faults import Fault, clip
from .items import Expr
from .references import Scope
from .schema_checks import json_type, mismatch, surely_fitting

_MAX_SCHEMAS = 4096


class _Parameters:
    """What a tool's schema says of its parameters, read once."""

    def __init__(self, schema: dict[str, Any]) -> None:
        rules, required = schema.get("properties"), schema.get("required")
        self.schema = schema  # Kept alive, so that its id stays its own.
        self.rules: dict[str, Any] = rules if isinstance(rules, dict) else {}
        self.fitting = {name: surely_fitting(rule) for name, rule in self.rules.items()}
        listed = required if isinstance(required, list | tuple) else ()
        self.required = dict.fromkeys(name for name in listed if isinstance(name, str)).keys()

    @property
    def names(self) -> str:
        return clip(", ".join(self.rules)) or "none"


_by_schema_id: dict[int, _Parameters] = {}


def _parameters_of(spec: ToolSpec) -> _Parameters:
    schema = spec.parameters
    if (parameters := _by_schema_id.get(id(schema))) is None:
        if len(_by_schema_id) >= _MAX_SCHEMAS:
            _by_schema_id.clear()
        parameters = _by_schema_id[id(schema)] = _Parameters(schema)
    return parameters


def bind(
    spec: ToolSpec,
    positional: list[Expr],
    named: list[tuple[str, Expr]],
    scope: Scope | None = None,
    implied: bool = False,
) -> dict[str, Expr]:
    """Returns the arguments by name. With `implied`, an earlier step may supply a missing one.

    Omit `scope` only if no string argument can hold JSON that needs decoding.
    """
    parameters = _parameters_of(spec)
    args = dict(zip(parameters.rules, positional))  # noqa: B905 (a keyword is slow)
    if len(args) < len(positional):
        raise Fault(f"{spec.name} got too many positional arguments; it takes {parameters.names}")
    for name, expr in named:
        if name in args:
            raise Fault(f"{spec.name} got the argument {clip(name)} twice; give it once")
        args[name] = expr
    if scope is not None and scope.may_hold_json and scope.state.rules > 1:
        shape = Shape.of(parameters.schema, complete=True)
        args = {name: _decoded(expr, shape.at(name)) for name, expr in args.items()}
    for name, expr in args.items():
        if (type(expr[1]) if expr[0] == "lit" else expr[0]) not in parameters.fitting.get(name, ()):
            check_argument(spec, name, expr)
    if not parameters.required <= args.keys():
        for name in parameters.required:
            if name not in args:
                args[name] = _implied(spec, name, scope if implied else None)
    return args


def check_argument(spec: ToolSpec, name: str, expr: Expr) -> None:
    parameters = _parameters_of(spec)
    schema = parameters.schema
    if name in parameters.rules:
        if expr[0] == "lit" and type(expr[1]) in parameters.fitting[name]:
            return
        rule = parameters.rules[name]
    elif "patternProperties" in schema:
        return
    elif (rule := schema.get("additionalProperties")) is False:
        advice = suggest(clip(name), parameters.rules) or f"; it takes {parameters.names}"
        raise Fault(f"{spec.name} has no parameter {clip(name)}{advice}")
    if want := mismatch(rule, schema, expr):
        raise Fault(
            f"the argument {clip(name)} of {spec.name} must be {want}, not this {json_type(expr)}"
        )


def _decoded(expr: Expr, shape: Shape) -> Expr:
    match expr:
        case ["lit", value]:
            return ["lit", decoded(value, shape)]
        case ["list", *items] if shape.options:
            return ["list", *(_decoded(item, shape.at(at)) for at, item in enumerate(items))]
        case ["dict", entries] if shape.options:
            return ["dict", {key: _decoded(item, shape.at(key)) for key, item in entries.items()}]
    return expr


def _implied(spec: ToolSpec, name: str, scope: Scope | None) -> Expr:
    sources = scope.steps_with_field(name) if scope else []
    if scope and len(sources) == 1:
        return ["ref", scope.step_id(sources[0]), [name]]
    if sources:
        raise Fault(
            f"{spec.name} needs the argument {name}, and several earlier steps offer it; "
            f'choose one, as in "${sources[-1]}.{name}"'
        )
    raise Fault(f"{spec.name} needs the argument {name}; add it")
