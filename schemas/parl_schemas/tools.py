"""What the engine knows of a tool: its profile, and its entry in the catalog."""

from functools import cached_property
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from parl_schemas.field_docs import FieldDocs

TOOL_NAME = r"^[^\W\d][\w.\-]*$"

PLAN_WORDS = ("join", "finish", "optional", "len")  # No tool may have one as its name.


class ToolProfile(FieldDocs, BaseModel):
    """How a tool may be run. The keys are the keywords of `@app.tool`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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
    secret: tuple[str, ...] = ()
    """Parameters whose values are masked in logs, events and the dashboard."""
    approval: bool | str = Field(default=False, union_mode="left_to_right")
    """A person must approve each call, or each for which a condition holds: `$cents > 1000`."""
    on_unknown: Literal["fail", "wait"] = "fail"
    """For a write in doubt: fail its run, or wait until a person settles the write."""
    verify_after_ms: NonNegativeInt | None = None
    """How long after its attempt a request may still take effect. Defaults to the time-out."""
    transactional: bool = False
    """Undone when the run fails or is cancelled. Needs `undo`, which implies it."""
    undo: str | None = None
    """The tool that gets this step's `args` and `output` to undo it."""
    undo_args: dict[str, str] | None = None
    """Other arguments for `undo`, each a path such as `output.id` or `args.city`."""
    eager: bool = False
    """May start before the plan has ended, though it has effects."""

    max_qps: PositiveFloat | None = None
    """Requests in any one second, across the fleet."""
    max_concurrency: PositiveInt | None = None
    """Requests at once, across the fleet."""
    resources: tuple[str, ...] = ()
    """Pools that a request holds a place in while it runs."""
    p95_latency_ms: PositiveFloat | None = None
    """Orders calls and times pre-warming, until observed values take over."""
    batch_size: PositiveInt | None = None
    """Calls in one request to the bulk form. Defaults to the setting `tool_batch_size`."""
    coalesce: bool = False
    """Identical calls of one tenant that are in flight together share one request."""
    cache_ttl_ms: PositiveInt | None = None
    """How long a result is reused within its tenant."""

    error_rate: float | None = Field(default=None, ge=0, le=1)
    """The usual share of attempts that fail. The breaker opens well above it."""
    implicit_deps: tuple[str, ...] = ()
    """Tools or health checks that must be healthy."""
    fallback: str | None = None
    """The tool that takes the call when this one is down, or has used up its retries."""
    critical: bool = True
    """If not, the step is skipped near the soft deadline."""
    speculative: bool = False
    """May start before its condition is known."""
    moved_from: str | None = None
    """The app that had this tool before, and may still have it. Its calls now come here."""

    @cached_property
    def has_effects(self) -> bool:
        if self.effects is not None:
            return self.effects
        return not self.idempotent or bool(self.approval) or self.undo is not None

    @cached_property
    def ledgered(self) -> bool:
        """Every effect goes through the ledger, so that a cancel can take it back."""
        return self.has_effects or not self.idempotent

    @cached_property
    def acts_as_write(self) -> bool:
        """Whether the run must know if a call was applied: true for a write, and for an effect that
        has an undo or a fallback."""
        replaced = self.has_effects and self.fallback is not None
        return not self.idempotent or self.undo is not None or replaced

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.effects is False and (self.approval or self.undo):
            raise ValueError("approval and undo imply effects, so effects can't be False")
        if self.approval == "":
            raise ValueError("approval is true, false or a condition such as $cents > 1000")
        if self.on_unknown == "wait" and not self.acts_as_write:
            raise ValueError("on_unknown is for writes, and an idempotent tool is never in doubt")
        if self.transactional and not self.undo:
            raise ValueError("transactional needs undo, the name of the tool that reverses it")
        if self.undo_args is not None and not self.undo:
            raise ValueError("undo_args needs undo, the name of the tool that takes them")
        for name, path in (self.undo_args or {}).items():
            if path.split(".")[0] not in ("args", "output"):
                raise ValueError(f"undo_args.{name} must start with args or output, as output.id")
        if self.ledgered:
            for key in ("coalesce", "cache_ttl_ms", "speculative"):
                if getattr(self, key):
                    raise ValueError(f"{key} is for reads, and this tool has effects")
        return self


class Safeguards(FieldDocs, BaseModel):
    """The protections that the orchestrator applies to a call, since an executor can't."""

    model_config = ConfigDict(frozen=True)

    write: bool | None = None
    held: bool | None = None
    """The call was held until its plan had ended."""
    approval: bool | None = None
    """A person approved the call."""
    undo: str | None = None
    retries: int | None = None
    """The most retries, for a tool with effects."""
    secret: list[str] | None = None

    def covers(self, other: "Safeguards") -> bool:
        flags = (self.write, other.write), (self.held, other.held), (self.approval, other.approval)
        return (
            all(mine or not theirs for mine, theirs in flags)
            and other.undo in (None, self.undo)
            and (other.retries is None or (self.retries or 0) <= other.retries)
            and set(other.secret or ()) <= set(self.secret or ())
        )


class ToolSpec(FieldDocs, BaseModel):
    """A tool as planners and orchestrators see it."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=TOOL_NAME, max_length=128)
    description: str = ""
    parameters: dict[str, Any]
    """A JSON Schema of type object. Positional arguments follow the order of its properties."""
    returns: dict[str, Any] | None = None
    """A JSON Schema of the output, where the tool declares one."""
    profile: ToolProfile
    keyed: bool = False
    """The tool takes `idempotency_key`, so an attempt in doubt may be repeated."""
    warms: bool = False
    """The tool can be pre-warmed before a call: it has a hook, or a connection to open."""
    verifier: str | None = None
    """For a write: the hidden tool that looks up whether a call in doubt was applied."""
    agent: str | None = None
    """The framework agent whose code gives this tool its work. Nothing else can call it."""

    @cached_property
    def repeatable(self) -> bool:
        """A write with a verifier is looked up first, as its key may be only a reference."""
        return self.profile.idempotent or (self.keyed and self.verifier is None)

    @cached_property
    def must_not_repeat(self) -> bool:
        """Under another key. A tool that takes a key is safe to repeat only with the same one."""
        return self.profile.ledgered or self.keyed

    @cached_property
    def secret(self) -> list[str]:
        """The secret parameters: those that the profile names, and those with a password format."""
        schemas = self.parameters.get("properties", {}).items()
        return sorted({*self.profile.secret, *(name for name, s in schemas if _is_password(s))})

    @cached_property
    def safeguards(self) -> Safeguards | None:
        """The safeguards that each call of this tool needs. None for a plain read."""
        profile = self.profile
        if not profile.ledgered and not self.secret:
            return None
        return Safeguards(
            write=profile.acts_as_write or None,
            held=(profile.has_effects and not profile.eager) or None,
            approval=profile.approval is True or None,
            undo=profile.undo,
            retries=profile.retries if profile.ledgered else None,
            secret=self.secret or None,
        )

    def with_safeguards_of(self, other: "ToolSpec") -> "ToolSpec":
        """This version of a tool, with each setting that is safer in the other version."""
        if self == other:
            return self
        own, theirs = self.profile, other.profile
        both, undoes = (own, theirs), own if own.undo else theirs
        with_effects = [profile for profile in both if profile.ledgered]
        changes: dict[str, Any] = {
            "idempotent": own.idempotent and theirs.idempotent,
            "effects": own.has_effects or theirs.has_effects,
            "approval": _either(own.approval, theirs.approval),
            "on_unknown": "wait" if theirs.on_unknown == "wait" else own.on_unknown,
            "undo": undoes.undo,
            "undo_args": undoes.undo_args,
            "secret": tuple(sorted({*self.secret, *other.secret})),
            "optional": tuple(name for name in own.optional if name in theirs.optional),
            "speculative": own.speculative and theirs.speculative,
            "critical": own.critical or theirs.critical,
        }
        if with_effects:
            changes |= {"coalesce": False, "cache_ttl_ms": None}
            changes["eager"] = all(p.eager for p in with_effects if p.has_effects)
            changes["retries"] = min(profile.retries for profile in with_effects)
            changes["fallback"] = own.fallback or theirs.fallback
        fields = {name: getattr(self, name) for name in ToolSpec.model_fields}
        fields["profile"] = ToolProfile(**own.model_dump() | changes)
        are_safe = all(spec.profile.idempotent or spec.keyed for spec in (self, other))
        fields["keyed"] = are_safe and (self.keyed or other.keyed)
        fields["verifier"] = self.verifier or other.verifier
        # Not validated: each profile fits its own parameters, but the mix may not fit these.
        return ToolSpec.model_construct(**fields)

    @model_validator(mode="after")
    def _profile_fits_parameters(self) -> Self:
        names = self.parameters.get("properties", {})
        # A framework's tool has no place for a key, and its definition is not ours to change.
        if "order_id" in names and not self.repeatable and self.agent is None:
            raise ValueError(
                "it takes order_id but is not idempotent; give it an idempotency_key, "
                "and pass that to the system that it calls"
            )
        if self.profile.lock is not None and self.profile.lock not in names:
            raise ValueError(f"lock names {self.profile.lock}, which is not one of its parameters")
        for name in self.profile.secret:
            if name not in names and self.parameters.get("additionalProperties") is not True:
                raise ValueError(f"secret names {name}, which is not one of its parameters")
        if self.name in PLAN_WORDS:
            raise ValueError(f"{self.name} is a word of the plan language; give it another name=")
        if self.name.startswith("parl."):
            raise ValueError("names that start with parl. are the engine's; give it another name=")
        for name in self.profile.optional:
            if name not in names or name in self.parameters.get("required", ()):
                raise ValueError(f"optional names {name}, which is not a parameter with a default")
        return self


def _either(one: bool | str, other: bool | str) -> bool | str:
    """The approval that asks whenever either of two does."""
    if isinstance(one, str) and isinstance(other, str) and one != other:
        return f"({one}) or ({other})"
    return True in (one, other) or one or other


def _is_password(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return schema.get("format") == "password" or any(map(_is_password, schema.get("anyOf", ())))


def fallback_problem(tool: ToolSpec, fallback: ToolSpec) -> str | None:
    """Why `fallback` can't take `tool`'s calls, or None. It runs under `tool`'s safeguards."""
    own, other = tool.profile, fallback.profile
    if (other.has_effects and not own.has_effects) or other.acts_as_write > own.acts_as_write:
        return "it has effects, and this tool has none"
    if _either(own.approval, other.approval) != own.approval:
        return "it needs approval, and this tool does not"
    if own.undo and not other.undo:
        return "it has no undo, and this tool has"
    if own.eager and other.has_effects and not other.eager:
        return "it is not eager, and this tool is"
    given, taken = tool.parameters, fallback.parameters
    unknown = given.get("properties", {}).keys() - taken.get("properties", {}).keys()
    if unknown and taken.get("additionalProperties") is False:
        return f"it does not take {min(unknown)}"
    if lacking := set(taken.get("required", ())) - set(given.get("required", ())):
        return f"it needs {min(lacking)}, which a call to this tool may lack"
    return None


def follow_ref(ref: Any, root: dict[str, Any]) -> Any:
    """What a `$ref` points to inside a tool's JSON Schema, or None."""
    if not isinstance(ref, str) or not ref.startswith("#/"):
        return None
    node: Any = root
    for key in ref[2:].split("/"):
        node = node.get(key) if isinstance(node, dict) else None
    return node
