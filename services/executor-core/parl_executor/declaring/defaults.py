"""The profile keys in the table of a whole API or server, which go to the tools that they fit."""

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
        """Checks each value alone, so that a fault is not blamed on a tool that inherits it."""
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
        seed: dict[str, Any],
        own: dict[str, Any],
    ) -> dict[str, Any]:
        """`seed`, from a method or from hints, then the defaults that fit, then the tool's keys."""
        fitting = dict(self._values)
        said = seed | fitting | own
        # Safe to repeat is not yet safe to answer from a cache, or to run without approval. So
        # `idempotent = true` alone does not make a read here.
        if (effects := said.get("effects")) is None:
            effects = not (seed.get("idempotent") and said["idempotent"])
        harmless = not (effects or own.get("approval") or own.get("undo"))
        unfit = [*(_FOR_EFFECTS if harmless else ())]
        if not (harmless and said["idempotent"]):
            unfit += _FOR_READS
        if said.get("undo") == name:
            unfit += _FOR_UNDOING
        if fitting.get("fallback") == name:
            unfit.append("fallback")
        if name in fitting.get("implicit_deps", ()):  # Or two of them would wait for each other.
            unfit.append("implicit_deps")
        if fitting.get("lock") not in parameters["properties"]:
            unfit.append("lock")
        if table.batch is None:
            unfit.append("batch_size")
        if "optional" in fitting:
            optional = parameters["properties"].keys() - parameters.get("required", ())
            fitting["optional"] = [each for each in fitting["optional"] if each in optional]
        return seed | {key: value for key, value in fitting.items() if key not in unfit} | own

    def check_names(self, specs: Iterable[ToolSpec]) -> None:
        """A parameter that no tool has is misspelt."""
        names = {name for spec in specs for name in spec.parameters["properties"]}
        named = [("optional", name) for name in self._values.get("optional", ())]
        for key, name in [("lock", self._values.get("lock")), *named]:
            if name is not None and name not in names:
                raise ConfigError(f"{key}: no tool has a parameter {name}{suggest(name, names)}")
