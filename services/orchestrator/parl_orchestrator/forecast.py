"""What a host expects of the calls to come, from the latencies that it has seen.

The estimates order executors' queues and time pre-warming. Neither changes a run, so they stay
outside the machine, whose commands must not depend on other runs.
"""

import asyncio
from collections.abc import Callable

from parl_core.machine import Machine
from parl_core.machine.commands import PreWarm
from parl_core.machine.state import Phase, Run
from parl_schemas.catalog import Catalog
from parl_schemas.messages import Call, Warm
from parl_schemas.outcomes import Status
from parl_schemas.records import Result

_DEFAULT_LATENCY_MS = 50
_AVERAGED_RESULTS = 10
_SAMPLES_PER_MS = 4
_WARM_AHEAD_S = 0.1


class Forecast:
    def __init__(self, warm: Callable[[Warm], None]) -> None:
        self._warm = warm
        self._latency: dict[tuple[str, str], float] = {}  # By app and tool.
        self._samples: dict[tuple[str, str], int] = {}
        self._last_ended_at = self._seen_this_ms = 0
        self._timers: dict[tuple[str, int], tuple[float, asyncio.TimerHandle]] = {}
        self._warmed: dict[str, float] = {}

    def observe(self, machine: Machine, result: Result) -> None:
        began, ended = result.started_at, result.ended_at
        if result.failure or not began or not ended:
            return
        # Under load, a sample will do.
        self._seen_this_ms = self._seen_this_ms + 1 if ended == self._last_ended_at else 0
        self._last_ended_at = ended
        if self._seen_this_ms >= _SAMPLES_PER_MS or (run := machine.runs.get(result.key)) is None:
            return
        if (call := run.calls.by_id.get(result.call)) is not None:
            name = call.current_tool
            tool = (machine.catalogs[run.catalog].apps.get(name, ""), name)
            seen = self._samples[tool] = min(self._samples.get(tool, 0) + 1, _AVERAGED_RESULTS)
            mean = self._latency.get(tool, 0)
            self._latency[tool] = mean + (max(ended - began, 1) - mean) / seen

    def _expected(self, catalog: Catalog, tool: str) -> float:
        observed = self._latency.get((catalog.apps.get(tool, ""), tool))
        return observed or catalog.tools[tool].profile.p95_latency_ms or _DEFAULT_LATENCY_MS

    def rank(self, machine: Machine, call: Call) -> None:
        """Fills in `path_ms`: the longest expected path from this call to its run's end."""
        run = machine.runs.get(call.key)
        if run is None or not run.graph.steps:
            return
        if (state := run.calls.by_id.get(call.call)) is None or (step := state.step_id) is None:
            return
        if run.agent is not None:  # Its steps have no edges.
            call.path_ms = int(self._expected(machine.catalogs[run.catalog], call.tool))
            return
        last = next(reversed(run.graph.steps))
        # A streaming plan is measured again only when it has grown by an eighth, to stay linear.
        slack = len(run.graph.steps) // 8 if run.phase is Phase.PLANNING else 0
        if run.path_lengths is None or not 0 <= last - run.path_lengths[0] <= slack:
            run.path_lengths = (last, self._paths(run, machine.catalogs[run.catalog]))
        call.path_ms = run.path_lengths[1].get(step, 0)

    def _paths(self, run: Run, catalog: Catalog) -> dict[int, int]:
        paths: dict[int, int] = {}
        for id, step in reversed(run.graph.steps.items()):
            rest = max([paths[later] for later in step.dependents]) if step.dependents else 0
            paths[id] = rest + int(self._expected(catalog, step.plan.tool))
        return paths

    def schedule_warming(self, machine: Machine, command: PreWarm) -> None:
        """Plans to warm a step's tool just before the step's last dependency is expected to end."""
        run = machine.runs.get(command.run)
        if run is None or (source := run.graph.steps.get(command.source)) is None:
            return
        left_ms = self._expected(machine.catalogs[run.catalog], source.plan.tool)
        if source.calls:
            left_ms -= run.now - run.calls.by_id[source.calls[-1]].dispatched_at
        loop, name = asyncio.get_running_loop(), (command.run, command.step)
        at = loop.time() + max(left_ms / 1000 - _WARM_AHEAD_S, 0)
        if name in self._timers:
            if self._timers[name][0] >= at:
                return
            self._timers[name][1].cancel()
        self._timers[name] = (at, loop.call_at(at, self._warm_if_due, machine, *name))

    def _warm_if_due(self, machine: Machine, key: str, id: int) -> None:
        del self._timers[key, id]
        run = machine.runs.get(key)
        if run is None or run.verdict.status is not None or id not in run.graph.steps:
            return
        step = run.graph.steps[id]
        tool, now = step.plan.tool, asyncio.get_running_loop().time()
        if not step.open_sources or now - self._warmed.get(tool, -_WARM_AHEAD_S) < _WARM_AHEAD_S:
            return
        # A source that has yet to start will give another `PreWarm` when it does.
        sources = (run.graph.steps[source] for source in reversed(step.sources))
        if all(source.ended_at or source.status is Status.RUNNING for source in sources):
            self._warmed[tool] = now
            self._warm(Warm(app=machine.catalogs[run.catalog].apps[tool], tool=tool))

    def clear(self) -> None:
        for _, timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
