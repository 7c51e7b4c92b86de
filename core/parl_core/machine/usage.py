"""Counting what a run uses, and failing it when it holds too much."""

from parl_core.machine import verdict
from parl_core.machine.state import Run
from parl_core.machine.transition import Transition
from parl_schemas import outcomes
from parl_schemas.outcomes import ErrorCode


def spend(tx: Transition, size: int) -> bool:
    """Counts bytes that the run takes on. Past its limit the run fails, and this gives False."""
    usage = tx.run.usage
    usage.total_bytes += size
    if usage.total_bytes <= (limit := tx.limits.max_run_bytes):
        return True
    error = f"the run's values are over the limit of {limit:,} bytes (max_run_bytes)"
    verdict.fail(tx.run, ErrorCode.LIMIT, error)
    return False


def is_over_limit(tx: Transition) -> bool:
    return tx.run.usage.total_bytes > tx.limits.max_run_bytes


def count_result(run: Run, size: int) -> None:
    run.usage.result_bytes += size


def count_repeated(run: Run, size: int) -> None:
    run.usage.repeated_bytes += size


def count_speculative(run: Run, calls: int) -> None:
    run.usage.speculative_calls += calls


def count_model(run: Run, calls: int = 0, tokens: outcomes.Usage | None = None) -> None:
    run.usage.model_calls += calls
    if tokens is not None:
        run.usage.prompt_tokens += tokens.prompt_tokens
        run.usage.completion_tokens += tokens.completion_tokens
