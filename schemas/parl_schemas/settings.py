"""Settings: defaults, then a preset, parl.toml, PARL_* variables, and arguments, in that order."""

import os
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import from_json

from parl_schemas.base import NAME_PATTERN, TENANT_PATTERN
from parl_schemas.catalog import RULES, FleetEntry
from parl_schemas.errors import ConfigError, explain, invisible_cause, suggest
from parl_schemas.limits import FOREVER_MS, Limits
from parl_schemas.sections.gateway import GatewaySettings
from parl_schemas.sections.metrics import MetricsSettings
from parl_schemas.sections.models import ModelSettings
from parl_schemas.sections.servers import ServerSettings
from parl_schemas.sections.similar import SimilarSettings
from parl_schemas.sections.tracing import TracingSettings
from parl_schemas.sections.webhooks import WebhookSettings
from parl_schemas.tenants import OTHERS, Policy

Tables = dict[str, dict[str, Any]]

FILE = "parl.toml"
# Kubernetes gives every pod such variables for a Service that is named parl-gateway, say.
_SERVICE_LINK = re.compile(
    r"\w*_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(TCP|UDP)\w*)=|\w*_PORT=(tcp|udp)://"
)

_PRESET_KEYS = (
    "dag_max_depth",
    "wasm_memory_limit_mb",
    "tool_batch_size",
    "snapshot_interval_ms",
    "global_concurrency_limit",
)
_QUICK = {"tool_timeout_ms": 2000, "deadline_ms": 3000, "business_timeout_ms": 10_000}
PRESETS = {
    name: dict(zip(_PRESET_KEYS, values, strict=True)) | _QUICK
    for name, values in {
        "interactive": (5, 128, 4, 100, 1500),
        "finance": (3, 64, 1, 50, 800),
        "ecommerce": (7, 256, 8, 200, 2000),
        "support": (4, 128, 4, 100, 1200),
    }.items()
}


class Settings(
    Limits,
    ModelSettings,
    ServerSettings,
    GatewaySettings,
    MetricsSettings,
    TracingSettings,
    WebhookSettings,
    SimilarSettings,
):
    model_config = ConfigDict(extra="forbid", protected_namespaces=(), hide_input_in_errors=True)

    preset: Literal["interactive", "finance", "ecommerce", "support"] | None = None
    """A bundle of limits. Any other setting overrides it."""
    app: str | None = None
    """Where the tools are, as `module:attr`."""
    name: str = Field(default="tools", pattern=NAME_PATTERN, max_length=64)
    """Of the app that the `http`, `openapi`, `mcp` and `wasm` tools make up."""
    http: Tables = Field(default_factory=dict, repr=False)
    """HTTP endpoints as tools, by name."""
    openapi: Tables = Field(default_factory=dict, repr=False)
    """APIs whose operations are tools, by name."""
    mcp: Tables = Field(default_factory=dict, repr=False)
    """MCP servers, by name."""
    wasm: Tables = Field(default_factory=dict, repr=False)
    """WASM modules as tools, by name."""
    agents: Tables = Field(default_factory=dict, repr=False)
    """WASM agents, by name."""
    tenants: dict[str, Policy] = Field(default_factory=dict, repr=False)
    """Tenants' tools and quotas, by name. `*` is for the others."""
    data_dir: Path | None = None
    """Embedded runs are kept here; `:memory:` keeps nothing. Defaults to `.parl/<app name>`."""
    sqlite_synchronous: Literal["NORMAL", "FULL"] = "FULL"
    """With NORMAL a power cut can lose the latest runs, though it never repeats a write."""

    drain_timeout_ms: NonNegativeInt = 25_000
    """How long a stopping process waits for the calls that it is running."""
    ready_file: Path | None = None
    """A file that exists while a service serves, for health checks."""
    operator_namespace: str = Field(default="default", pattern=r"^[a-z0-9][a-z0-9\-]*$")
    """The Kubernetes namespace whose ParlAgents `parl serve operator` deploys."""

    snapshot_interval_ms: PositiveInt = 100
    """How often an orchestrator checkpoints, and agents' memories are snapshotted."""
    retention_ms: PositiveInt = 7 * 86_400_000
    """How long a finished run is kept, and its request_id stays taken."""
    thread_retention_ms: PositiveInt = 90 * 86_400_000
    """How long a thread keeps a turn that has ended, and never less than `retention_ms`."""
    lease_ms: PositiveInt = 10_000
    """How long a silent executor keeps a claimed write or a lock."""
    global_concurrency_limit: PositiveInt | Literal["auto"] = 1500
    """Calls that the fleet runs at once. `auto` is 3.2 for each of its cores, up to 1500."""
    resources: dict[str, PositiveInt] = Field(default_factory=dict)
    """The sizes of the pools that tools name in `resources`."""
    call_order: Literal["path", "arrival"] = "path"
    """Which of a tenant's waiting calls goes first."""
    queue_mb: PositiveInt = 64
    """The records that one service takes from Kafka ahead of its work."""
    max_waiting_submits: NonNegativeInt = 10_000
    """One client's submits that may wait for an engine that is behind. More are refused."""
    tool_batch_size: PositiveInt = 4
    """Calls in a batch, for a tool with a bulk form and no `batch_size`."""
    batch_wait_ms: NonNegativeInt = 8
    """How long a batch may wait to fill, while its tool is busy."""
    stale_ms: NonNegativeInt = 600_000
    """How long past `cache_ttl_ms` a result may stand in for a tool that is down."""
    breaker_open_ms: PositiveInt = 1000
    """How long an open breaker waits before a probe."""
    health_interval_ms: PositiveInt = 1000
    """How long the finding of a health check stands."""

    wasm_idle_ms: PositiveInt = 30_000
    """How long an agent's instance stays in memory while it waits."""
    wasm_max_instances: PositiveInt = 4096
    """Instances in one executor. Past that, the longest idle is evicted."""
    wasm_snapshot_dir: Path | None = None
    """Where agents' snapshots go. Defaults to a folder in shared memory."""
    wasm_snapshot_mb: NonNegativeInt = 512
    """The most that one executor's snapshots take there. With 0 there are none."""

    _origins: dict[str, str] = PrivateAttr(default_factory=dict)
    _plugin_tables: dict[str, Tables] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _take_plugin_tables(cls, values: Any, check: ModelWrapValidatorHandler[Self]) -> Self:
        """A key that is not a field may name a kind of executor that a package has registered."""
        unknown = values.keys() - cls.model_fields.keys() if isinstance(values, dict) else set()
        if not (kinds := unknown and unknown & executor_plugins().keys()):
            return check(values)
        settings = check({key: value for key, value in values.items() if key not in kinds})
        tables = {kind: cls._table(values[kind]) for kind in sorted(kinds)}
        settings._plugin_tables = TypeAdapter(dict[str, Tables]).validate_python(tables)
        return settings

    @field_validator("*")
    @classmethod
    def _at_most_forever(cls, value: Any, about: ValidationInfo) -> Any:
        is_time = isinstance(value, int) and (about.field_name or "").endswith("_ms")
        return min(value, FOREVER_MS) if is_time else value

    @field_validator("http", "openapi", "mcp", "wasm", "agents", "resources", mode="before")
    @classmethod
    def _table(cls, value: Any) -> Any:
        return from_json(value) if isinstance(value, str) else value

    @field_validator("tenants", mode="before")
    @classmethod
    def _tenants(cls, value: Any) -> Any:
        """A policy's own model ignores unknown keys, as it also travels in the catalog."""
        tables = from_json(value) if isinstance(value, str) else value
        for name, table in tables.items() if isinstance(tables, dict) else ():
            if name != OTHERS and not re.fullmatch(TENANT_PATTERN, name):
                raise ValueError(f"{name!r} can't name a tenant: use letters, digits and _ . @ -")
            for key in table if isinstance(table, dict) else ():
                if key not in Policy.model_fields:
                    raise ValueError(
                        f"{name}: {key} is not a key{suggest(key, Policy.model_fields)}"
                    )
                if isinstance(table[key], bool):
                    raise ValueError(f"{name}: {key} can't be true or false")
        return tables

    @field_validator("global_concurrency_limit", mode="wrap")
    @classmethod
    def _number_or_auto(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value)
        except ValidationError:  # It would name both arms of the union, in pydantic's words.
            raise ValueError("expected a whole number above 0, or auto") from None

    def where(self, key: str) -> str:
        """The start of a message about this setting: its file and its name, or its variable."""
        return self._origins.get(key, key)

    @property
    def plugin_tables(self) -> dict[str, Tables]:
        """The `[KIND.NAME]` tables of the registered kinds of executor, by kind and name."""
        return self._plugin_tables

    @property
    def limits(self) -> Limits:
        return Limits(**{key: getattr(self, key) for key in Limits.model_fields})

    def fleet_entry(self, redis: str | None = None) -> FleetEntry:
        return FleetEntry(
            rules=RULES,
            limits=self.limits,
            redis=redis,
            blob_url=self.blob_url,
            blob_endpoint=self.blob_endpoint,
            tenants=self.tenants,
            traced=self.otlp_url is not None,
            notices=bool(self.webhooks),
            embedder=self.embedder_space,
        )

    @property
    def chosen_limits(self) -> dict[str, int]:
        """The limits that were set, rather than left at their defaults."""
        return {k: getattr(self, k) for k in Limits.model_fields if k in self.model_fields_set}

    @property
    def keep_ms(self) -> int:
        """How long to keep what is written during a run, so that it outlasts the outcome."""
        return self.retention_ms + self.business_timeout_ms

    @property
    def takeover_s(self) -> float:
        """How long to wait for an orchestrator: another may first have to take its place."""
        return (self.session_timeout_ms + self.connect_timeout_ms) / 1000

    @property
    def turn_keep_ms(self) -> int:
        """A turn outlasts its run, or forgetting a thread could not find the run."""
        return max(self.thread_retention_ms, self.retention_ms)


@cache
def executor_plugins() -> dict[str, str]:
    """The kinds of executor that installed packages register, with each one's `module:function`.

    The search reads every package's metadata, so it is made only for a name that is not built in.
    """
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group="parl.executors")}


def load_settings(**arguments: Any) -> Settings:
    """Arguments that are None, and empty variables, count as not given."""
    environment = {
        name.removeprefix("PARL_").lower(): value
        for name, value in os.environ.items()
        if name.startswith("PARL_") and value and not _SERVICE_LINK.match(f"{name}={value}")
    }
    given = {key: value for key, value in arguments.items() if value is not None}
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for source, layer in ((FILE, _read_file()), ("PARL_", environment), ("arguments", given)):
        _check(source, layer)
        values |= layer
        origins |= {key: _origin(source, key) for key in layer}
    settings = Settings.model_validate(PRESETS.get(values.get("preset", ""), {}) | values)
    settings._origins = origins
    return settings


def _origin(source: str, key: str) -> str:
    return {FILE: f"{FILE}: {key}", "PARL_": f"PARL_{key.upper()}"}.get(source, key)


def _read_file() -> dict[str, Any]:
    try:
        text = Path(FILE).read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except FileNotFoundError:
        return {}
    except UnicodeError:
        raise ConfigError(f"{FILE} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise ConfigError(f"{FILE}: {error}") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{FILE}: {error}{invisible_cause(text, str(error))}") from None


def _check(source: str, layer: dict[str, Any]) -> None:
    where = "" if source != FILE else f"{FILE}: "

    def spell(key: str) -> str:
        return f"PARL_{key.upper()}" if source == "PARL_" else key

    for key, value in layer.items():
        if key not in Settings.model_fields and key not in executor_plugins():
            hint = suggest(spell(key), map(spell, [*Settings.model_fields, *executor_plugins()]))
            raise ConfigError(f"{where}{spell(key)} is not a setting{hint}")
        if isinstance(value, bool):  # No setting is one, and pydantic would read true as 1.
            raise ConfigError(f"{where}{key} can't be true or false")
        try:
            Settings.model_validate({key: value})
        except ValidationError as error:
            raise ConfigError(where + explain(error).replace(key, spell(key), 1)) from None
