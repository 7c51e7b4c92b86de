"""What each tenant may do: the `[tenants.NAME]` tables."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from parl_schemas.field_docs import FieldDocs

OTHERS = "*"  # The table of every tenant that has none of its own.


class Policy(FieldDocs, BaseModel):
    """One tenant's limits. A key that is left out sets no limit."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    tools: tuple[str, ...] | None = None
    """The only tools and agents that the tenant's runs may use."""
    max_runs: PositiveInt | None = None
    """The most unfinished runs at once."""
    max_runs_per_s: PositiveFloat | None = None
    """The average rate of new runs. A second's worth may come at once."""
    max_exec_time_ms: PositiveInt | None = None
    """The processor time of one turn of an agent."""
    max_agent_time_ms: PositiveInt | None = None
    """The time of all of one run's turns."""
    wasm_memory_limit_mb: int | None = Field(default=None, gt=0, le=4096)
    """The memory of one agent."""

    @property
    def has_quota(self) -> bool:
        return self.max_runs is not None or self.max_runs_per_s is not None


UNLIMITED = Policy()


def policy_of(tenants: dict[str, Policy], tenant: str) -> Policy:
    return tenants.get(tenant) or tenants.get(OTHERS) or UNLIMITED
