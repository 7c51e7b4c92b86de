"""The tool behind a framework agent's step: it finds the step in the run's instance, and does its
work."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import partial
from typing import Any

from pydantic_core import to_json

from parl_executor import progress
from parl_executor.agent_instances import current_instances
from parl_executor.calls.attempts import result_of
from parl_executor.calls.timeouts import Raised
from parl_executor.declaring.tables import located, make_spec
from parl_executor.tool import Tool
from parl_executor_python.agents import recording
from parl_executor_python.agents.api_keys import scrubber_for
from parl_executor_python.agents.context_changes import ContextChanges
from parl_executor_python.agents.steps import Attempt, Declined, Step, StepInstance
from parl_executor_python.agents.tool_functions import in_callback
from parl_executor_python.tool import PythonTool
from parl_infra.tasks import now_ms
from parl_schemas.agents import model_tool
from parl_schemas.errors import NotApplied, PermanentError, ToolError
from parl_schemas.masking import context_scrubber
from parl_schemas.messages import Call
from parl_schemas.records import Failure, Result
from parl_schemas.shapes import Shape, as_received
from parl_schemas.values import printable

_PIECE_S = 0.05
_PIECE_CHARS = 8000  # As JSON, this fits in a progress record.


def _any_arguments(**args: Any) -> None:
    """The framework checks a call's arguments, in its own way."""


class StepTool(PythonTool):
    def __init__(
        self,
        agent: str,
        name: str,
        profile: dict[str, Any],
        description: str,
        parameters: dict[str, Any],
        is_final: Callable[[Exception], bool] | None = None,
    ) -> None:
        """`is_final` tells the errors that another attempt would only repeat. It is given for the
        steps that are no tool of the user's: model requests and callbacks."""
        super().__init__(_any_arguments, name, None, None, {"idempotent": True})
        self.where, self._is_final = f"agent {agent}: tool {name}", is_final
        self._model = model_tool(agent)
        with located(self.where):
            described = {"description": description, "parameters": parameters}
            self.spec = make_spec(name, profile, agent=agent, **described)

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        return partial(self._attempt, call)

    def argument(self, call: Call, name: str) -> Any:
        return Tool.argument(self, call, name)

    def received(self, call: Call) -> dict[str, Any]:
        return dict(as_received(call.args, Shape.of(self.spec.parameters), floats=True))

    async def _attempt(self, call: Call) -> Result:
        async with current_instances.get().instance_for(call) as instance:
            if not isinstance(instance, StepInstance):
                return call.result(failure=Failure.UNAVAILABLE, needs_turns=True)
            if (step := instance.step_of(call)) is None:
                raise NotApplied(f"the code of {call.agent} has changed, and makes no such call")
            work = self._work(call, step, instance.changes)
            # A model's client blocks as it imports its parts. In a task of its own, that brings no
            # warning that the user should change the tool.
            return await (asyncio.create_task(work) if call.tool == self._model else work)

    async def _work(self, call: Call, step: Step, changes: ContextChanges) -> Result:
        text, started_at = _Text(progress.emitter(call, is_text=True)), now_ms()
        attempt = Attempt(deepcopy(call.args), call.ledgered, text.add)
        if not step.has_run_here:
            step.context_before, step.has_run_here = changes.snapshot(), True
        tokens = [variable.set(value) for variable, value in step.variables.items()]
        tokens.append(in_callback.set(self._is_final is not None))
        try:
            result = result_of(call, await step.work(attempt), started_at)
        except Exception as error:
            result = self._failed(call, error, attempt, started_at)
            keys = scrubber_for(error, changes.keys.values())
            for scrubber in (keys, context_scrubber([call.context])):
                result.error, attempt.details = scrubber.value([result.error, attempt.details])
        finally:
            text.flush()
            for token in tokens:
                token.var.reset(token)
        if changed := changes.since(step.context_before):
            attempt.details["context"] = changed
        if attempt.details:
            attempt.details["is_of_failure"] = result.failure is not None
            result.details = attempt.details
            result.size += len(to_json(attempt.details))
        result.usage = attempt.usage if attempt.usage.model_calls else None
        return result

    def _failed(self, call: Call, error: Exception, attempt: Attempt, started_at: int) -> Result:
        result = result_of(call, Raised(error), started_at)
        if isinstance(error, Declined):
            result.error = printable(str(error))
        if not isinstance(error, ToolError | PermanentError):
            attempt.details["raised"] = recording.dump_error(error)
            if self._is_final and self._is_final(error):
                result.failure = Failure.PERMANENT
        return result


class _Text:
    """Each piece is a record in the log. So the first goes at once, and the rest in batches."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._waiting = ""
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._waiting += text
        if self._timer is None:
            self._send_and_wait()

    def _send_and_wait(self) -> None:
        had_text = bool(self._waiting)
        self.flush()
        if had_text:
            self._timer = asyncio.get_running_loop().call_later(_PIECE_S, self._send_and_wait)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        text, self._waiting, self._timer = self._waiting, "", None
        for start in range(0, len(text), _PIECE_CHARS):
            self._emit(text[start : start + _PIECE_CHARS])
