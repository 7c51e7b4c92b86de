"""What the engine knows of a tool: its profile, and its entry in the catalog."""

from functools import cached_property
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

TOOL_NAME = r"^[^\W\d][\w.\-]*$"

# Keys that are checked and kept in the catalog, but that no executor acts on yet.
RESERVED_KEYS = frozenset(
    {"max_qps", "max_concurrency", "p95_latency_ms", "error_rate", "batch_size", "coalesce"}
    | {"cache_ttl_ms", "resources", "implicit_deps", "fallback", "critical", "speculative"}
)


class ToolProfile(BaseModel):
    """How a tool may be run. The keys are the keywords of `@app.tool`."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    idempotent: bool
    """Safe to run twice. A tool that is not is a write, and goes through the ledger."""
    effects: bool | None = None
    """Changes the world. Defaults to `not idempotent`; `approval` and `undo` imply it."""
    timeout_ms: PositiveInt | None = None
    """One attempt, from its real start. Defaults to the setting `tool_timeout_ms`."""
    retries: NonNegativeInt = 2
    """Attempts after the first."""
    backoff_ms: NonNegativeInt = 100
    """The wait before the first retry. It doubles each time, with jitter."""
    optional: tuple[str, ...] = ()
    """Parameters that take their default when their source fails."""
    lock: str | None = None
    """An argument whose value is locked fleet-wide while the call runs."""
    approval: bool = False
    """A person must approve each call."""
    transactional: bool = False
    """Undone when the run fails or is cancelled. Needs `undo`, which implies it."""
    undo: str | None = None
    """The tool that gets this step's `args` and `output` to undo it."""
    eager: bool = False
    """May start before the plan has ended, though it has effects."""

    max_qps: PositiveFloat | None = None
    max_concurrency: PositiveInt | None = None
    p95_latency_ms: PositiveFloat | None = None
    error_rate: float | None = Field(default=None, ge=0, le=1)
    batch_size: PositiveInt | None = None
    coalesce: bool = False
    cache_ttl_ms: PositiveInt | None = None
    resources: tuple[str, ...] = ()
    implicit_deps: tuple[str, ...] = ()
    fallback: str | None = None
    critical: bool = True
    speculative: bool = False

    @cached_property
    def has_effects(self) -> bool:
        if self.effects is not None:
            return self.effects
        return not self.idempotent or self.approval or self.undo is not None

    @cached_property
    def ledgered(self) -> bool:
        """Writes go through the ledger; so does what may be undone, to learn if it happened."""
        return not self.idempotent or self.undo is not None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.effects is False and (self.approval or self.undo):
            raise ValueError("approval and undo imply effects, so effects can't be False")
        if self.transactional and not self.undo:
            raise ValueError("transactional needs undo, the name of the tool that reverses it")
        if self.has_effects or not self.idempotent:
            for key in ("coalesce", "cache_ttl_ms", "speculative"):
                if getattr(self, key):
                    raise ValueError(f"{key} is for reads, and this tool has effects")
        return self


class ToolSpec(BaseModel):
    """A tool as planners and orchestrators see it."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str = Field(pattern=TOOL_NAME, max_length=128)
    description: str = ""
    parameters: dict[str, Any]
    """A JSON Schema of type object. Positional arguments follow the order of its properties."""
    returns: dict[str, Any] | None = None
    """A JSON Schema of the output, where the tool declares one."""
    profile: ToolProfile
    keyed: bool = False
    """The tool takes `idempotency_key`, so an attempt in doubt may be repeated."""

    @cached_property
    def repeatable(self) -> bool:
        return self.profile.idempotent or self.keyed

    @model_validator(mode="after")
    def _profile_fits_parameters(self) -> Self:
        names = self.parameters.get("properties", {})
        if "order_id" in names and not self.repeatable:
            raise ValueError(
                "it takes order_id but is not idempotent; add an idempotency_key parameter "
                "and pass it to the system that it calls"
            )
        if self.profile.lock is not None and self.profile.lock not in names:
            raise ValueError(f"lock names {self.profile.lock}, which is not one of its parameters")
        if self.name in ("join", "finish", "optional", "len"):
            raise ValueError(f"{self.name} is a word of the plan language; give it another name=")
        for name in self.profile.optional:
            if name not in names or name in self.parameters.get("required", ()):
                raise ValueError(f"optional names {name}, which is not a parameter with a default")
        return self


def follow_ref(ref: Any, root: dict[str, Any]) -> Any:
    """What a `$ref` points to inside a tool's JSON Schema, or None."""
    if not isinstance(ref, str) or not ref.startswith("#/"):
        return None
    node: Any = root
    for key in ref[2:].split("/"):
        node = node.get(key) if isinstance(node, dict) else None
    return node
