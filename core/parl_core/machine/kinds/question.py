"""`ask_user`: a question that waits for a person's answer."""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import calls, events, notifications, schema_check, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.kinds.built_in import BuiltInKind
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status
from parl_schemas.records import Response


class Question(BuiltInKind):
    name = "question"

    def make(self, tx: Transition, call: CallState, args: dict[str, Any]) -> None:
        assert call.step_id is not None
        if problem := schema_check.schema_problem(call.args.get("schema") or {}):
            self.end(tx, call, Status.FAILED, f"wrong arguments: schema: {problem}")
            return
        run, step = tx.run, tx.run.graph.steps[call.step_id]
        calls.wait_for_person(run, call, "answer")
        self.set_timer(tx, call, tx.limits.approval_timeout_ms)
        if step.status is not Status.WAITING:  # One event serves all the items of a `for`.
            shown = call.args if step.plan.loop is None else [c.args for c in run.calls_of(step)]
            detail = {"args": shown, "waits_for": "answer"}
            events.mark_step(tx, step, Status.WAITING, detail=detail)
            notifications.notify_wait(tx, call, "answer")

    def end(
        self, tx: Transition, call: CallState, status: Status, error: str | None = None
    ) -> None:
        calls.stop_waiting(tx.run, call)
        super().end(tx, call, status, error)

    def on_timer(self, tx: Transition, call: CallState) -> None:
        limit = tx.limits.approval_timeout_ms
        error = f"nobody answered it within {limit} ms (approval_timeout_ms)"
        self.end(tx, call, Status.FAILED, error)


QUESTION = Question()


def on_response(tx: Transition, response: Response) -> None:
    call = tx.run.calls.by_id.get(response.call)
    if call is None or call.waits_for != "answer":
        return
    if response.refusal is not None:
        calls.record_decision(call, response.by)
        QUESTION.end(tx, call, Status.FAILED, response.refusal)
    elif not misfits(call.args, response.value):
        calls.record_decision(call, response.by)
        call.output, call.output_bytes = response.value, len(to_json(response.value))
        usage.spend(tx, call.output_bytes)
        usage.count_result(tx.run, call.output_bytes)
        QUESTION.end(tx, call, Status.SUCCESS)


def misfits(question: dict[str, Any], value: Any) -> list[str]:
    """Why this value does not answer the call that has these arguments."""
    choices = question.get("choices")
    schemas = filter(None, [choices and {"enum": choices}, question.get("schema")])
    return [why for s in schemas for why in schema_check.problems(value, s, "it does not fit")]
