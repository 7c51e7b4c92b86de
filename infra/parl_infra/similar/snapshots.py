"""Turns a run into the texts to embed. Nothing else of a run reaches an embedder or the index."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from parl_schemas.base import Versioned
from parl_schemas.masking import masked, may_hold_secret
from parl_schemas.outcomes import Outcome, Status, StepOutcome
from parl_schemas.values import digest

MAX_CHARS = 1000  # Of each text. In English that is within the 512 tokens of small models.
_MAX_CALLS = 200
_MAX_VALUES = 20
_VALUE_CHARS = 100
_ERROR_CHARS = 300
_MAX_PLAN_CHARS = 2000
_OK_STATUSES = (Status.SUCCESS, Status.SKIPPED)


class Example(Versioned):
    """A plan that worked."""

    question: str
    plan: str
    tools: list[str]

    @property
    def name(self) -> str:
        """The name of the example's entry in the index."""
        return digest([self.question, self.tools])


class Snapshot(NamedTuple):
    tenant: str
    request_id: str
    created_at: int
    ended_at: int | None
    intent: str
    history: str
    example: Example | None


def snapshot_of(outcome: Outcome) -> Snapshot:
    has_secrets = may_hold_secret(outcome)
    # Masking finds the copies of a secret only once every step that takes one has its arguments.
    maskable = has_secrets and outcome.status is Status.SUCCESS and _has_all_its_secrets(outcome)
    shown, agent = masked(outcome) if maskable else outcome, outcome.agent
    intent = "" if has_secrets else outcome.question or (agent and agent.intent) or ""
    lines = [outcome.status.value, *([agent.name] if agent else [])]
    if outcome.error and not has_secrets:
        lines.append(outcome.error[:_ERROR_CHARS])
    for call in islice(_calls(shown), _MAX_CALLS):
        values = _values(call.args) if maskable or not has_secrets else ()
        lines.append(" ".join([call.tool, *islice(values, _MAX_VALUES)]))
    return Snapshot(
        outcome.tenant,
        outcome.request_id,
        outcome.created_at,
        outcome.ended_at,
        intent[:MAX_CHARS].strip(),
        "\n".join(dict.fromkeys(lines))[:MAX_CHARS],
        None if has_secrets else _example(outcome),
    )


def _calls(outcome: Outcome) -> Iterator[StepOutcome]:
    return (call for step in outcome.steps.values() for call in step.calls)


def _has_all_its_secrets(outcome: Outcome) -> bool:
    """Whether every secret of the run is among its own steps' arguments."""
    open_ended = any(call.run or (call.secret and call.args is None) for call in _calls(outcome))
    return outcome.parent is None and not open_ended


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None:
        yield str(value)[:_VALUE_CHARS]


def _example(outcome: Outcome) -> Example | None:
    question = outcome.question
    if outcome.status is not Status.SUCCESS or not question or len(question) > MAX_CHARS:
        return None
    plan = outcome.plan.rpartition("</think>")[2].strip()
    if not outcome.steps or not 0 < len(plan) <= _MAX_PLAN_CHARS:
        return None
    calls = list(_calls(outcome))
    if any(call.status not in _OK_STATUSES for call in calls):
        return None
    return Example(question=question, plan=plan, tools=sorted({call.tool for call in calls}))
