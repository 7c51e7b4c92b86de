"""Binds a call's arguments to its tool's parameters, and refuses what plainly does not fit."""

from parl_schemas.errors import suggest
from parl_schemas.tools import ToolSpec

from .faults import Fault, clip
from .model import Expr
from .references import Scope
from .schema import json_type, surely_fits, wanted


def bind(
    spec: ToolSpec,
    positional: list[Expr],
    named: list[tuple[str, Expr]],
    implied_from: Scope | None = None,
) -> dict[str, Expr]:
    """The arguments by name. With `implied_from`, an earlier step may supply a missing one."""
    schema = spec.parameters
    parameters = schema.get("properties")
    if not isinstance(parameters, dict):
        parameters = {}
    if len(positional) > len(parameters):
        raise Fault(
            f"{spec.name} got too many positional arguments; "
            f"it takes {clip(', '.join(parameters)) or 'none'}"
        )
    args = dict(zip(parameters, positional, strict=False)) if positional else {}
    for name, expr in named:
        if name in args:
            raise Fault(f"{spec.name} got the argument {clip(name)} twice; give it once")
        args[name] = expr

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
            and (want := wanted(rule, schema, expr))
        ):
            raise Fault(
                f"the argument {clip(name)} of {spec.name} must be {want}, "
                f"not this {json_type(expr)}"
            )

    required = schema.get("required")
    for name in required if isinstance(required, list | tuple) else ():
        if isinstance(name, str) and name not in args:
            args[name] = _implied(spec, name, implied_from)
    return args


def _implied(spec: ToolSpec, name: str, scope: Scope | None) -> Expr:
    sources = scope.offering(name) if scope else []
    if scope and len(sources) == 1:
        return ["ref", scope.step_id(sources[0]), [name]]
    if sources:
        raise Fault(
            f"{spec.name} needs the argument {name}, and several earlier steps offer it; "
            f'choose one, as in "${sources[-1]}.{name}"'
        )
    raise Fault(f"{spec.name} needs the argument {name}; add it")
