"""Binds a call's arguments to its tool's parameters, and refuses what plainly does not fit."""

from parl_schemas.errors import suggest
from parl_schemas.shapes import Shape, decoded
from parl_schemas.tools import ToolSpec

from .faults import Fault, clip
from .items import Expr
from .references import Scope
from .schema_checks import json_type, mismatch, surely_fits

_LISTS = (list, tuple)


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
    schema = spec.parameters
    parameters = schema.get("properties")
    if not isinstance(parameters, dict):
        parameters = {}
    if len(positional) > len(parameters):
        raise Fault(
            f"{spec.name} got too many positional arguments; "
            f"it takes {clip(', '.join(parameters)) or 'none'}"
        )
    args = dict(zip(parameters, positional)) if positional else {}  # noqa: B905 (a keyword is slow)
    for name, expr in named:
        if name in args:
            raise Fault(f"{spec.name} got the argument {clip(name)} twice; give it once")
        args[name] = expr
    if scope is not None and scope.may_hold_json and scope.state.rules > 1:
        shape = Shape.of(schema, complete=True)
        args = {name: _decoded(expr, shape.at(name)) for name, expr in args.items()}

    for name, expr in args.items():
        if name in parameters:
            rule = parameters[name]
        elif "patternProperties" in schema:
            continue
        elif (rule := schema.get("additionalProperties")) is False:
            takes = f"; it takes {clip(', '.join(parameters)) or 'none'}"
            advice = suggest(clip(name), parameters) or takes
            raise Fault(f"{spec.name} has no parameter {clip(name)}{advice}")
        if (
            expr[0] != "ref"
            and not surely_fits(rule, expr)
            and (want := mismatch(rule, schema, expr))
        ):
            raise Fault(
                f"the argument {clip(name)} of {spec.name} must be {want}, "
                f"not this {json_type(expr)}"
            )

    required = schema.get("required")
    for name in required if isinstance(required, _LISTS) else ():
        if isinstance(name, str) and name not in args:
            args[name] = _implied(spec, name, scope if implied else None)
    return args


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
