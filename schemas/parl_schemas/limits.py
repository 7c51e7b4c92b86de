"""The limits that the machine applies to a run. A run keeps those that it started with."""

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from parl_schemas.field_docs import FieldDocs

MIB = 1 << 20
MAX_NESTING = 64
DEFAULT_RUN_BYTES = 256 * MIB
# Over a thousand years. Redis, SQLite and `datetime` all take a time that is twice as far off.
FOREVER_MS = 1 << 45


class Limits(FieldDocs, BaseModel):
    model_config = ConfigDict(frozen=True)

    dag_max_depth: PositiveInt = 100
    """The longest chain of steps in a run."""
    max_steps: PositiveInt = 20_000
    """Steps in a run, the items of a `for` included."""
    max_step_bytes: PositiveInt = MIB
    """The text of one step, or of one plan in Python."""
    max_nesting: int = Field(default=MAX_NESTING, gt=0, le=MAX_NESTING)
    """Brackets inside one another in a step."""
    max_result_bytes: PositiveInt = 64 * MIB
    """One result, as JSON."""
    max_run_bytes: PositiveInt = DEFAULT_RUN_BYTES
    """All of a run's plans, arguments, results and answers, as JSON, each time that it is used."""
    tool_timeout_ms: PositiveInt = 30_000
    """One attempt of a tool that sets no `timeout_ms`."""
    business_timeout_ms: PositiveInt = 600_000
    """A whole run. Waiting for a person or a message, or sleeping, stops this clock."""
    deadline_ms: PositiveInt | None = None
    """A run's soft deadline. With under 500 ms left, steps that aren't critical are skipped."""
    approval_timeout_ms: PositiveInt = 86_400_000
    """How long a step waits for a decision or an answer before it fails."""
    unserved_timeout_ms: PositiveInt = 20_000
    """How long a call waits while no executor serves its tool."""
    plan_silence_ms: PositiveInt = 5_000
    """How long a planner may be silent before another is asked."""
    plan_attempts: PositiveInt = 4
    """Tries at one request to the model, when its stream breaks."""
    max_repairs: NonNegativeInt = 2
    """Times that one plan, or one answer, goes back to the model with its errors."""
    max_replans: NonNegativeInt = 3
    """Times in a run that the joiner may ask for more calls."""

    max_exec_time_ms: PositiveInt = 500
    """The processor time of one step of a WASM module."""
    wasm_memory_limit_mb: int = Field(default=128, gt=0, le=4096)
    """The memory of one WASM instance."""
    max_agent_commands: PositiveInt = 10_000
    """Commands in one step of an agent."""
    max_agent_output_bytes: PositiveInt = 8 * MIB
    """All that one step of a WASM module returns, as JSON."""
    max_agent_depth: PositiveInt = 8
    """Runs inside one another: an agent's sub-plans, and the agents that it calls."""
    max_sleep_ms: PositiveInt = 366 * 86_400_000
    """How long after its run began an agent's sleep may end. Sleeping stops the run's clocks."""
