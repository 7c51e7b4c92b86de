"""The names of topics and consumer groups."""

import re
from functools import lru_cache


class Topics:
    def __init__(self, prefix: str = "parl") -> None:
        self.prefix = prefix
        self.runs = f"{prefix}.runs"
        self.plan_requests = f"{prefix}.plan-requests"
        self.turns = f"{prefix}.turns"
        self.notices = f"{prefix}.notices"
        self.events = f"{prefix}.events"
        self.outcomes = f"{prefix}.outcomes"
        self.threads = f"{prefix}.threads"
        self.changelog = f"{prefix}.changelog"
        self.catalog = f"{prefix}.catalog"
        self.dead = f"{prefix}.dead"
        self.orchestrators = f"{prefix}.orchestrator"
        self.planners = f"{prefix}.planner"
        self.agent_hosts = f"{prefix}.agents"

    @property
    def core(self) -> list[str]:
        """The topics that every fleet has."""
        state = [self.runs, self.changelog, self.outcomes, self.threads, self.catalog]
        return [*state, self.plan_requests, self.turns, self.events, self.dead]

    def tool(self, name: str) -> str:
        return f"{self.prefix}.tool.{_legal(name)}"

    def executors(self, app: str) -> str:
        return f"{self.prefix}.executor.{app}"

    def webhook(self, name: str) -> str:
        return f"{self.prefix}.webhook.{name}"


@lru_cache(maxsize=4096)
def _legal(name: str) -> str:
    # Kafka refuses two topics that differ only in "." against "_". Tools that end up sharing a
    # topic lose nothing, as each call names its tool.
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
