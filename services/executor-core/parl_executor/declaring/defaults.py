"""Profile keys set for a whole API or server. Each tool inherits the keys that apply to it."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from parl_executor.declaring.tables import CommonKeys, check_booleans
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.tools import ToolProfile, ToolSpec

_FOR_READS = ("coalesce", "cache_ttl_ms", "speculative")
_FOR_UNDOING = ("undo", "undo_args", "transactional")
_FOR_EFFECTS = ("approval", "eager", *_FOR_UNDOING)


class Defaults:
    def __init__(self, values: Mapping[str, Any]) -> None:
        """Checks each value here, so that an error is not blamed on a tool that inherits it."""
        check_booleans(values)
        try:
            ToolProfile.model_validate({"idempotent": True, **values})
        except ValidationError as error:
            if any(problem["loc"] for problem in error.errors()):
                raise
        self._values = dict(values)

    def profile(
        self,
        name: str,
        parameters: Mapping[str, Any],
        table: CommonKeys,
        inferred: dict[str, Any],
        own: dict[str, Any],
    ) -> dict[str, Any]:
        """Merges `inferred` (from a method or hints), the defaults that apply, then `own` keys."""
        defaults = dict(self._values)
        merged = inferred | defaults | own
        # Safe to repeat does not mean safe to cache, or to run without approval. So here
        # `idempotent = true` alone does not make a tool a read.
        if (effects := merged.get("effects")) is None:
            effects = not (inferred.get("idempotent") and merged["idempotent"])
        harmless = not (effects or own.get("approval") or own.get("undo"))
        skipped = [*(_FOR_EFFECTS if harmless else ())]
        if not (harmless and merged["idempotent"]):
            skipped += _FOR_READS
        if _condition_problem(defaults.get("approval"), parameters):
            defaults["approval"] = True  # It can't be evaluated, so every call would wait.
        if merged.get("undo") == name:
            skipped += _FOR_UNDOING
        if merged["idempotent"] and not (
            own.get("undo") if "undo" in skipped else merged.get("undo")
        ):
            skipped.append("on_unknown")
        if defaults.get("fallback") == name:
            skipped.append("fallback")
        if name in defaults.get("implicit_deps", ()):  # Or two tools would wait for each other.
            skipped.append("implicit_deps")
        if defaults.get("lock") not in parameters["properties"]:
            skipped.append("lock")
        if table.batch is None:
            skipped.append("batch_size")
        if "optional" in defaults:
            optional = parameters["properties"].keys() - parameters.get("required", ())
            defaults["optional"] = [each for each in defaults["optional"] if each in optional]
        return inferred | {k: v for k, v in defaults.items() if k not in skipped} | own

    def check_names(self, specs: Iterable[ToolSpec]) -> None:
        """Refuses a default that names a parameter which no tool has, as probably misspelt."""
        specs = list(specs)
        problems = [_condition_problem(self._values.get("approval"), s.parameters) for s in specs]
        if problems and all(problems):
            raise ConfigError(f"approval fits no tool: {problems[0]}")
        names = {name for spec in specs for name in spec.parameters["properties"]}
        named = [("optional", name) for name in self._values.get("optional", ())]
        for key, name in [("lock", self._values.get("lock")), *named]:
            if name is not None and name not in names:
                raise ConfigError(f"{key}: no tool has a parameter {name}{suggest(name, names)}")


def _condition_problem(approval: object, parameters: Mapping[str, Any]) -> str | None:
    if not isinstance(approval, str) or "$" not in approval:  # `make_spec` checks any other text.
        return None
    from parl_core.plan.approval_conditions import condition_problem

    return condition_problem(approval, dict(parameters))
