"""Keeps one run's results from filling the executor's memory.

The orchestrator enforces `max_run_bytes`, but only as it reads each result. By then, all the other
calls of a wide run may have returned their results too.
"""

from parl_schemas.limits import DEFAULT_RUN_BYTES
from parl_schemas.messages import Call
from parl_schemas.records import Failure, Result

SMALL_BYTES = 4096  # `max_steps` bounds what results of this size add up to.
_MAX_RUNS = 1000


class RunResultSizes:
    def __init__(self) -> None:
        # For each run, the size of each call's result, and under "" their sum. Newest run last.
        self._runs: dict[tuple[str, int], dict[str, int]] = {}

    def charge(self, call: Call, result: Result) -> Result:
        """A result past the run's limit loses its output but keeps its size, and the run fails."""
        run = (call.key, call.created_at)
        sizes = self._runs[run] = self._runs.pop(run, {"": 0})
        if len(self._runs) > _MAX_RUNS:
            del self._runs[next(iter(self._runs))]
        sizes[""] += result.size - sizes.get(call.call, 0)
        sizes[call.call] = result.size
        if sizes[""] <= (call.max_run_bytes or DEFAULT_RUN_BYTES):
            return result
        error = "its result was dropped, since its run is over max_run_bytes"
        return result.model_copy(update={"output": None, "failure": Failure.OUTPUT, "error": error})
