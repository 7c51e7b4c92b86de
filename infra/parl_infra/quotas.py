"""Tenants' quotas of runs: the keys and the arithmetic that Redis and SQLite share.

For `max_runs`, a submit takes a *place* before it is logged, and the run's end frees the place.
`max_runs_per_s` is GCRA: the store keeps the time at which the tenant's next run is due.
"""

from parl_schemas.errors import OverQuota
from parl_schemas.tenants import Policy

UNCLAIMED_MS = 30_000  # After this, a place with no run is freed: its client died mid-submit.


def places_key(tenant: str) -> str:
    return f"tenant:{tenant}:places"


def rate_key(tenant: str) -> str:
    return f"tenant:{tenant}:rate"


def gcra_ms(policy: Policy) -> tuple[float, float]:
    """The ms between two runs, and the burst: how many ms ahead of that pace a tenant may be."""
    gap = 1000 / policy.max_runs_per_s if policy.max_runs_per_s else 0
    return gap, max(1000 - gap, 0)


def max_runs_error(tenant: str, policy: Policy) -> OverQuota:
    return OverQuota(f"the tenant {tenant} has {policy.max_runs} unfinished runs (max_runs)")


def rate_error(tenant: str, policy: Policy, wait_ms: float) -> OverQuota:
    limit = f"{policy.max_runs_per_s:g} runs a second (max_runs_per_s)"
    return OverQuota(f"the tenant {tenant} is over {limit}", int(wait_ms) + 1)
