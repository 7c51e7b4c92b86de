"""Settings of the model, and the `[models.NAME]` tables of other models."""

from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_core import from_json, to_json

from parl_schemas.errors import suggest
from parl_schemas.field_docs import FieldDocs
from parl_schemas.sections.urls import HttpUrl

Spelling = Literal["numbered", "trace", "native", "python"]
GrammarServer = Literal["auto", "llama.cpp", "vllm", "none"]


class ModelTable(FieldDocs, BaseModel):
    """A model that a request can name. A key that is left out takes the setting `model_KEY`, but a
    table with its own `url` never takes `model_api_key` or `model_options`."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    model: str | None = None
    """The provider's name for it. Defaults to the table's name."""
    url: HttpUrl | None = Field(default=None, repr=False)
    api_key: str | None = Field(default=None, repr=False)
    """The `$VARIABLE` that holds the key. Only planners read it."""
    fallback: str | None = None
    """The table whose model is asked while this one's endpoint is down."""
    timeout_ms: PositiveInt | None = None
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: PositiveInt | None = None
    options: dict[str, Any] | None = Field(default=None, repr=False)
    retries: NonNegativeInt | None = None
    spelling: Spelling | None = None
    grammar: GrammarServer | None = None
    results_chars: int | None = Field(default=None, ge=1000)
    thread_chars: int | None = Field(default=None, ge=2000)
    tools_chars: int | None = Field(default=None, ge=2000)

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key, value in table.items():
            if key not in cls.model_fields:
                raise ValueError(f"{key} is not a key{suggest(key, cls.model_fields)}")
            if isinstance(value, bool):
                raise ValueError(f"{key} can't be true or false")
        return from_json(to_json(table))  # TOML's dates become text.


class ModelSettings(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model: str | None = None
    """The model that plans and answers: the provider's name for it, or one of `models`."""
    model_url: HttpUrl | None = Field(default=None, repr=False)
    """An OpenAI-compatible endpoint. Defaults to OpenAI's."""
    model_api_key: SecretStr | None = None
    """Defaults to OPENAI_API_KEY."""
    model_timeout_ms: PositiveInt = 60_000
    """How long the model may send nothing."""
    model_temperature: float | None = Field(default=None, ge=0)
    """Sent only when set."""
    model_max_tokens: PositiveInt | None = None
    """Sent only when set."""
    model_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """More fields for every request's body. In a variable, a JSON object."""
    model_retries: NonNegativeInt = 2
    """Further tries at a request that gets a 429, a 5xx or no reply."""
    model_spelling: Spelling = "numbered"
    """How the model is asked to write its calls."""
    model_grammar: GrammarServer = "auto"
    """The kind of server that holds the model to a grammar. `auto` asks the server."""
    model_results_chars: int = Field(default=24_000, ge=1000)
    """The most that a run's calls and results take up in one prompt."""
    model_thread_chars: int = Field(default=24_000, ge=2000)
    """The most that a thread's earlier turns take up in one prompt."""
    model_tools_chars: int = Field(default=28_000, ge=2000)
    """If the tools would take up more, a prompt has only the best matches, in half as much."""
    models: dict[str, ModelTable] = Field(default_factory=dict, repr=False)
    """The models that a request can name, by name."""

    @field_validator("model_options", mode="before")
    @classmethod
    def _json_object(cls, value: Any) -> Any:
        return from_json(value if isinstance(value, str) else to_json(value))

    @field_validator("models", mode="before")
    @classmethod
    def _model_tables(cls, value: Any) -> Any:
        tables = from_json(value) if isinstance(value, str) else value
        for table in tables.values() if isinstance(tables, dict) else ():
            if not isinstance(table, dict | ModelTable):
                raise ValueError("give each model a table with a name, as in [models.fast]")
        return tables

    @field_validator("models")
    @classmethod
    def _fallbacks_exist(cls, tables: dict[str, ModelTable]) -> dict[str, ModelTable]:
        for name, table in tables.items():
            if table.fallback is not None and table.fallback not in tables.keys() - {name}:
                hint = suggest(table.fallback, tables.keys() - {name})
                raise ValueError(f"{name}: its fallback, {table.fallback}, is no other table{hint}")
        return tables

    def with_model(self, name: str, api_key: str | None) -> Self:
        """These settings, with those of the model that a table describes."""
        table = self.models[name]
        own = table.model_dump(exclude_none=True, exclude={"model", "api_key", "fallback"})
        update: dict[str, Any] = {"model": table.model or name}
        if table.url is not None:
            update |= {"model_api_key": None, "model_options": {}}
        if api_key is not None:
            update["model_api_key"] = SecretStr(api_key)
        return self.model_copy(update=update | {f"model_{key}": v for key, v in own.items()})
