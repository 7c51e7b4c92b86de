"""`parl run --debug`: a line for each thing that happens, in every run of an engine."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from parl.display import command_for, json_text, safe
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.outcomes import Event, Status

_CAUSE_CHARS = 2000


@dataclass(slots=True)
class _Step:
    started_at: int
    attempts: int = 1


@dataclass(slots=True)
class _Run:
    """What a run's earlier events said. After a resume, the events before it are unknown."""

    started_at: int
    memory_bytes: int | None = None
    steps: dict[int, _Step] = field(default_factory=dict)


class EventPrinter:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def print_events(self, key: str, events: list[Event]) -> None:
        name, lines = safe(key.removeprefix(f"{DEFAULT_TENANT}/")), []
        for event in events:
            run = self._runs.setdefault(key, _Run(event.at))
            # The prefix keeps what an agent prints from passing for one of the engine's lines.
            start = f"{name} {event.at - run.started_at:>6} ms  "
            lines += [start + safe(line) for line in _describe(key, run, event)]
            if event.kind == "end":
                del self._runs[key]
        if lines:
            with suppress(OSError):  # Runs go on when the terminal has gone.
                print("\n".join(lines), flush=True)


def _describe(key: str, run: _Run, event: Event) -> list[str]:
    if event.kind == "step":
        return _describe_step(key, run, event)
    if event.kind == "turn":
        run.memory_bytes = event.memory_bytes
        took = f"{(event.took_us or 0) / 1000:.2f} ms"
        source = f", restored by {event.restored}" if event.restored else ""
        return [f"turn {event.turn} in {took}{_memory(run)}{source}"]
    if event.kind == "log":
        return [f"| {line}" for line in (event.text or "").splitlines()]
    if event.kind == "progress":
        return [f"step {event.step} {event.tool} emitted {json_text(event.value, _CAUSE_CHARS)}"]
    if event.kind == "end":
        return [f"run {event.status}{_cause(event)}"]
    if event.kind == "text":
        return []
    return [f"{event.kind}{_cause(event)}"]


def _describe_step(key: str, run: _Run, event: Event) -> list[str]:
    assert event.step is not None
    name = f"step {event.step} {event.tool}"
    if event.status is Status.NOT_STARTED:
        return []
    if event.status is Status.WAITING:
        tenant, _, request_id = key.partition("/")
        how = command_for(event, request_id)
        how += [f"--tenant={tenant}"] * (tenant != DEFAULT_TENANT)
        return [f"{name} {json_text(event.args)} waits for: {shlex.join(how)}"]
    if event.status is Status.RUNNING:
        step = run.steps.setdefault(event.step, _Step(event.at))
        step.attempts = max(step.attempts, event.attempt)
        if event.attempt > 1:
            return [f"{name} retry {event.attempt - 1}{_cause(event)}"]
        return [f"{name} started"]
    if (ran := run.steps.pop(event.step, None)) is None:
        return [f"{name} {event.status}{_cause(event)}"]
    retries = max(ran.attempts, event.attempt) - 1
    figures = f"{event.at - ran.started_at} ms, {retries} {'retry' if retries == 1 else 'retries'}"
    return [f"{name} {event.status} in {figures}{_memory(run)}{_cause(event)}"]


def _memory(run: _Run) -> str:
    return f", memory {run.memory_bytes / 2**20:.1f} MB" if run.memory_bytes else ""


def _cause(event: Event) -> str:
    return f": {' '.join(event.text[:_CAUSE_CHARS].split())}" if event.text else ""
