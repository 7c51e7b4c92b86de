"""Tenants that the shared fleet knows. On Kafka they are a setting of the orchestrator."""

TENANTS = {
    "narrow": {"tools": ["peek"]},
    "idle": {"tools": []},
    "few": {"max_runs": 2},
    "flooding": {"max_runs": 3},
    "lapsed": {"max_runs": 1},
    "slow": {"max_runs_per_s": 0.01},
    "hasty": {"max_runs_per_s": 0.001},
}
