"""Counting what a run uses, and failing it when it holds too much."""

from parl_core.machine import verdict
from parl_core.machine.call_state import CallState
from parl_core.machine.commands import Forward
from parl_core.machine.state import Run
from parl_core.machine.transition import Transition
from parl_schemas import outcomes
from parl_schemas.outcomes import ErrorCode
from parl_schemas.records import TokensUsed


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


def tokens_left(run: Run) -> int | None:
    return None if (most := run.request.max_tokens) is None else max(most - run.usage.tokens, 0)


def fail_for_tokens(run: Run) -> None:
    """A child names the budget that it was given, so its parent fails with its own words."""
    most, used = run.request.max_tokens or 0, run.usage.tokens
    error = f"the run needs more than its {most:,} tokens (max_tokens); it has used {used:,}"
    verdict.fail(run, ErrorCode.OUT_OF_TOKENS, error)


def count_child_tokens(run: Run, call: CallState, tokens: int) -> None:
    run.usage.child_tokens += tokens - call.child_tokens
    call.child_tokens = tokens


def count_child(tx: Transition, call: CallState, used: outcomes.Usage) -> None:
    """The child's final usage replaces what it had reported."""
    call.is_child_counted = True
    count_child_tokens(tx.run, call, 0)
    count_model(tx.run, used.model_calls, used)
    report_tokens(tx)


def report_tokens(tx: Transition) -> None:
    """Children share their parent's budget, so under one each tells the parent what it uses."""
    run, usage = tx.run, tx.run.usage
    if (parent := run.request.parent) is None or run.request.max_tokens is None:
        return
    if usage.tokens > usage.reported_tokens:
        usage.reported_tokens = usage.tokens
        used = TokensUsed(
            request_id=parent.request_id,
            tenant=run.tenant,
            call=parent.call,
            child=run.request_id,
            tokens=usage.tokens,
        )
        tx.commands.append(Forward(used))


def count_model(run: Run, calls: int = 0, tokens: outcomes.Usage | None = None) -> None:
    run.usage.model_calls += calls
    if tokens is not None:
        run.usage.prompt_tokens += tokens.prompt_tokens
        run.usage.completion_tokens += tokens.completion_tokens
