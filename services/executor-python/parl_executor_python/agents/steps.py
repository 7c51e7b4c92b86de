"""A framework agent's steps, whose work is a closure in the agent's own instance.

A model request needs the whole conversation, and a tool needs the framework's live objects. Both
stay in the instance, and the log gets only a step's name, its arguments and its result. The call
still goes through the machine, the gates and the ledger, and then `step_tool` runs the closure on
the process's real event loop. A replay comes to the same point, and so makes the closure again.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json, to_jsonable_python

from parl_agent import CallError, running
from parl_executor_python.agents import recording
from parl_executor_python.agents.agent import PythonAgent
from parl_executor_python.agents.context_changes import ContextChanges, Snapshot
from parl_executor_python.agents.instance import Instance
from parl_schemas.agents import AgentReply, AppTurn, ThreadMessages
from parl_schemas.catalog import Catalog
from parl_schemas.errors import Refused
from parl_schemas.messages import Call
from parl_schemas.outcomes import Usage
from parl_schemas.threads import Turn


@dataclass(slots=True)
class Attempt:
    """What a step's work is given."""

    args: dict[str, Any]
    """As they were approved, which may not be as they were asked for."""
    is_write: bool
    say: Callable[[str], None]
    """Streams a piece of a model's text."""
    usage: Usage = field(default_factory=Usage)
    details: dict[str, Any] = field(default_factory=dict)
    """JSON for the agent's code, beside the output or the error."""

    def keep(self, result: Any) -> Any:
        """Returns the result as JSON, and keeps its types for `Ended.typed_output`."""
        plain = to_jsonable_python(result, by_alias=True, fallback=str)
        with suppress(TypeError, ValueError):
            if (typed := recording.dump(result)) != plain:
                self.details["value"] = typed
        return plain

    def count(self, prompt_tokens: int, completion_tokens: int) -> None:
        self.usage.model_calls += 1
        self.usage.prompt_tokens += prompt_tokens
        self.usage.completion_tokens += completion_tokens


class Declined(Refused):
    """The tool has said, in its framework's way, that it did not do the work."""


Work = Callable[[Attempt], Awaitable[Any]]


class Ended(NamedTuple):
    """A tool's output may have no details, and any shape, since it need not be the work's own."""

    output: Any
    error: str | None
    details: dict[str, Any]

    def exception(self) -> Exception:
        """What the work raised. A `CallError` stands for PARL's own errors, such as a denial."""
        return recording.load_error(self.details.get("raised")) or CallError(self.error)

    def refusal(self) -> str | None:
        """An error of PARL's own, for the model to be told. The work's exception is raised."""
        if self.error is not None and not isinstance(error := self.exception(), CallError):
            raise error
        return self.error

    def typed_output(self) -> Any:
        return recording.load(self.details["value"]) if "value" in self.details else self.output

    def value(self) -> Any:
        if self.error is not None:
            raise self.exception()
        return self.output


@dataclass(slots=True)
class Step:
    tool: str
    work: Work
    variables: Context
    has_run_here: bool = False
    context_before: Snapshot | None = None
    """From before its first attempt, since one that failed may have changed the context too."""


class StepInstance(Instance):
    def __init__(self, *details: Any) -> None:
        super().__init__(*details)
        self.loop.runs_threads_inline = True
        self.changes = ContextChanges(None)
        self.outputs: dict[str, Any] = {}
        """Long ones that may come again, such as a list of tools, by their digests."""
        self.thread: list[Turn] | None = None
        """The earlier turns, if the run is in a thread."""
        self.messages: ThreadMessages | None = None
        self._steps: dict[int, Step] = {}  # By the loop's number for the request.

    @property
    def context(self) -> Any:
        """The framework's dependencies or context. A replay repeats what steps changed in it."""
        return self.changes.context

    @property
    def is_replaying(self) -> bool:
        return self.log.turn < self._replays_until

    def take(self, turn: AppTurn, catalog: Catalog) -> AgentReply:
        self.thread = turn.event.get("thread", self.thread)
        reply = super().take(turn, catalog)
        reply.messages = self.messages
        return reply

    async def step(self, tool: str, args: dict[str, Any], work: Work) -> Ended:
        request: Any = self.loop.request("call", {"tool": tool, "args": args})
        step = self._steps[request.id] = Step(tool, work, copy_context())
        output = error = None
        try:
            output = await request
        except CallError as failure:
            error = str(failure)
        finally:
            del self._steps[request.id]
        details = from_json(to_json(self.log.details.pop(request.id, {})))
        if "context" in details and not step.has_run_here:
            self.changes.repeat(details["context"])
        if error is None and details.get("is_of_failure"):
            details = {}  # The output is from elsewhere: a person, a verifier or a fallback.
        return Ended(output, error, details)

    def step_of(self, call: Call) -> Step | None:
        handle = self.log.handle_of(int(call.call)) if call.call.isdigit() else None
        step = self._steps.get(handle or 0)
        return step if step is not None and step.tool == call.tool else None

    def awaits(self, call: Call) -> bool:
        return self.step_of(call) is not None


class FrameworkAgent(PythonAgent):
    def new_instance(self) -> Instance:
        return StepInstance(self._call, self._functions)


def current() -> StepInstance | None:
    """None in a step's work, and outside PARL."""
    agent = running.turn.agent
    return agent if isinstance(agent, StepInstance) else None
