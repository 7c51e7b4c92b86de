"""The keywords of `app.tool` and `connect`, typed for editors. Tests match them to the models."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Required, TypedDict

from pydantic import SecretStr

_Names = list[str] | tuple[str, ...] | set[str]  # `Sequence[str]` would let a single string pass.


class ProfileKeywords(TypedDict, total=False):
    """How a tool may be run. `parl_schemas.tools.ToolProfile` explains each key."""

    idempotent: Required[bool]
    effects: bool | None
    timeout_ms: int | None
    retries: int
    backoff_ms: int
    optional: _Names
    lock: str | None
    secret: _Names
    approval: bool | str
    on_unknown: Literal["fail", "wait"]
    verify_after_ms: int | None
    transactional: bool
    undo: str | None
    undo_args: Mapping[str, str] | None
    eager: bool
    max_qps: float | None
    max_concurrency: int | None
    resources: _Names
    p95_latency_ms: float | None
    batch_size: int | None
    coalesce: bool
    cache_ttl_ms: int | None
    error_rate: float | None
    implicit_deps: _Names
    fallback: str | None
    critical: bool
    speculative: bool
    moved_from: str | None


class AgentKeywords(TypedDict, total=False):
    name: str
    description: str
    """For a model that may call the agent. The default is its docstring."""
    tools: Iterable[str | Callable[..., Any]]
    """The only tools and agents that it may call."""
    schedule: str
    """A cron line, or "every 30s" (also m, h, d)."""
    timezone: str
    """Of the cron line, such as "Europe/Oslo". The default is UTC."""


class SettingsKeywords(TypedDict, total=False):
    """None counts as not given. `parl_schemas.settings.Settings` explains each key."""

    agents: Mapping[str, Any] | None
    approval_timeout_ms: int | None
    batch_wait_ms: int | None
    blob_endpoint: str | None
    blob_url: str | None
    breaker_open_ms: int | None
    business_timeout_ms: int | None
    call_order: Literal["path", "arrival"] | None
    compaction_lag_ms: int | None
    connect_timeout_ms: int | None
    dag_max_depth: int | None
    data_dir: str | Path | None
    deadline_ms: int | None
    drain_timeout_ms: int | None
    embedder: str | None
    embedder_api_key: str | SecretStr | None
    embedder_url: str | None
    gateway_host: str | None
    gateway_max_requests: int | None
    gateway_max_runs: int | None
    gateway_port: int | None
    global_concurrency_limit: int | Literal["auto"] | None
    health_interval_ms: int | None
    http: Mapping[str, Any] | None
    index_interval_ms: int | None
    jwks_url: str | None
    jwt_audience: str | None
    jwt_issuer: str | None
    jwt_secret: str | SecretStr | None
    jwt_secret_file: str | Path | None
    kafka: str | None
    kafka_ca_file: str | Path | None
    kafka_cert_file: str | Path | None
    kafka_key_file: str | Path | None
    kafka_password: str | SecretStr | None
    kafka_sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] | None
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None
    kafka_username: str | None
    lease_ms: int | None
    log_format: Literal["text", "json"] | None
    max_agent_commands: int | None
    max_agent_depth: int | None
    max_agent_output_bytes: int | None
    max_body_bytes: int | None
    max_exec_time_ms: int | None
    max_nesting: int | None
    max_poll_interval_ms: int | None
    max_repairs: int | None
    max_replans: int | None
    max_result_bytes: int | None
    max_run_bytes: int | None
    max_sleep_ms: int | None
    max_step_bytes: int | None
    max_steps: int | None
    max_waiting_submits: int | None
    mcp: Mapping[str, Any] | None
    metrics_host: str | None
    metrics_port: int | None
    model: str | None
    model_api_key: str | SecretStr | None
    model_grammar: Literal["auto", "llama.cpp", "vllm", "none"] | None
    model_max_tokens: int | None
    model_options: Mapping[str, Any] | None
    model_results_chars: int | None
    model_retries: int | None
    model_spelling: Literal["numbered", "trace", "native", "python"] | None
    model_temperature: float | None
    model_thread_chars: int | None
    model_tools_chars: int | None
    model_timeout_ms: int | None
    model_url: str | None
    models: Mapping[str, Any] | None
    name: str | None
    openapi: Mapping[str, Any] | None
    operator_namespace: str | None
    otlp_url: str | None
    partitions: int | None
    plan_attempts: int | None
    plan_examples: int | None
    plan_examples_timeout_ms: int | None
    plan_silence_ms: int | None
    preset: Literal["interactive", "finance", "ecommerce", "support"] | None
    queue_mb: int | None
    ready_file: str | Path | None
    redis: str | None
    redis_password: str | SecretStr | None
    replication: int | None
    resources: Mapping[str, int] | None
    retention_ms: int | None
    session_timeout_ms: int | None
    snapshot_interval_ms: int | None
    sqlite_synchronous: Literal["NORMAL", "FULL"] | None
    stale_ms: int | None
    tenants: Mapping[str, Any] | None
    thread_retention_ms: int | None
    tool_batch_size: int | None
    tool_timeout_ms: int | None
    topic_prefix: str | None
    unserved_timeout_ms: int | None
    wasm: Mapping[str, Any] | None
    wasm_idle_ms: int | None
    wasm_max_instances: int | None
    wasm_memory_limit_mb: int | None
    wasm_snapshot_dir: str | Path | None
    wasm_snapshot_mb: int | None
    webhooks: Mapping[str, Any] | None
