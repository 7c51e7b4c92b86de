"""Running a response's calls. Each is a run of its own, so that none can fail another."""

import asyncio
from collections.abc import AsyncIterable, Iterable, Mapping
from copy import deepcopy
from typing import Any

from pydantic import BaseModel

from parl.tool_calls import dialects
from parl.tool_calls.deduplication import Deduplicator, Submit, plan_for
from parl.tool_calls.dialect import CUT_OFF, Dialect, Json, ToolResult
from parl_infra.tasks import cancel, in_thread
from parl_planner.native import BadCall, NativeCall, read_call, text_of
from parl_planner.reasoning_filter import without_reasoning
from parl_planner.toolset import Toolset
from parl_schemas import plan_text
from parl_schemas.errors import ConfigError, OverQuota
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.values import printable

_SDK_ONLY = ("parsed", "parsed_arguments", "parsed_output")  # Their APIs refuse these back.


class ToolMessages(list[Json]):
    """The messages that answer a response's tool calls. It is empty if there were none."""

    def __init__(
        self,
        messages: list[Json],
        assistant: list[Json],
        outcomes: dict[str, Outcome],
        paused: bool = False,
    ) -> None:
        super().__init__(messages)
        self.assistant = assistant
        """The response itself, as the messages that go before these."""
        self.outcomes = outcomes
        """The outcome of each call that was run, by the call's id."""
        self.paused = paused
        """The turn is not over, though there may be no calls: append it, and ask again."""

    @property
    def text(self) -> str:
        """What the model said besides its calls and its reasoning."""
        said = [message.get("content") for message in self.assistant if message.get("role")]
        return without_reasoning(text_of(said))


class ToolCalls:
    """Runs the tool calls of one response."""

    def __init__(self, tools: Toolset, submit: Submit, deduplicator: Deduplicator | None) -> None:
        self._tools = tools.by_native_name
        self._submit = submit
        self._deduplicator = deduplicator
        self._stopped: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._answers: list[asyncio.Task[ToolResult]] = []
        self._outcomes: dict[str, Outcome] = {}

    @staticmethod
    def definitions(tools: Toolset, api: str) -> list[Json]:
        if api not in dialects.DIALECTS:
            raise ConfigError(f"api is one of {', '.join(dialects.DIALECTS)}, not {api!r}")
        return deepcopy(dialects.DIALECTS[api].definitions(tools))

    async def run(self, response: object) -> ToolMessages:
        try:
            dialect = await self._read(response)
            assistant = dialect.close()
            await asyncio.sleep(0)  # Lets every call register before any learns of the end.
            self._stopped.set_result(dialect.stopped)
            answers = await asyncio.gather(*self._answers)
        finally:
            await cancel(*self._answers)
        return ToolMessages(dialect.results(answers), assistant, self._outcomes, dialect.paused)

    async def _read(self, response: object) -> Dialect:
        if isinstance(response, BaseModel | Mapping):
            whole = _plain(response)
            dialect = dialects.of_response(whole)(self._tools, self._start)
            dialect.read_response(whole)
            return dialect
        streamed = None
        if isinstance(response, str | bytes) or not isinstance(response, Iterable | AsyncIterable):
            raise ConfigError(f"{dialects.EXPECTED}, not {type(response).__name__}")
        async for event in response if isinstance(response, AsyncIterable) else in_thread(response):
            data = _plain(event)
            streamed = streamed or dialects.of_event(data)(self._tools, self._start)
            streamed.read_event(data)
        if streamed is None:
            raise ConfigError("the stream is empty; it can be read only once")
        return streamed

    def _start(self, call: NativeCall) -> None:
        self._answers.append(asyncio.create_task(self._answer(call)))

    async def _answer(self, call: NativeCall) -> ToolResult:
        id = call.id or ""
        try:
            spec, args = read_call(call, self._tools)
            start = self._deduplicator and self._deduplicator.register(spec, args, self._stopped)
            # As in a plan, effects wait for the end: a broken response's retry may differ.
            held = spec.profile.has_effects and not spec.profile.eager
            if held and not await asyncio.shield(self._stopped):
                raise BadCall(CUT_OFF)
            run = await (start() if start else self._submit(plan_for(spec, args), None))
        except (BadCall, OverQuota) as error:
            return ToolResult(id, f"Error: {printable(str(error))}", True)
        outcome = self._outcomes[id] = await run.result()
        if outcome.status is not Status.SUCCESS:
            return ToolResult(id, f"Error: {_failure(outcome)}", True)
        output = outcome.answer
        text = output if isinstance(output, str) else plan_text.as_json(output)
        return ToolResult(id, text, False)


def _failure(outcome: Outcome) -> str:
    step = outcome.steps.get(1)
    cause = (step and step.error) or (outcome.error or "it was cancelled").removeprefix("line 1: ")
    if step and step.status is Status.UNKNOWN:
        check = f"a person must check the run {outcome.request_id}"
        return f"it may or may not have happened ({cause}). Do not call it again: {check}"
    if step and (step.applied or step.status is Status.SUCCESS):
        return f"it happened, so do not call it again, but its result is lost ({cause})"
    return cause


def _plain(value: object) -> Json:
    if isinstance(value, BaseModel):
        data = value.model_dump(mode="json", exclude_none=True, by_alias=True, warnings=False)
        return _as_sent(data)
    if isinstance(value, Mapping):
        return dict(value)
    raise ConfigError(f"{dialects.EXPECTED}, not {type(value).__name__}")


def _as_sent(data: Json) -> Json:
    """Removes what the SDKs' helpers add. A call's `input` is the model's, and is kept whole."""

    def clean(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(clean, value))
        return _as_sent(value) if isinstance(value, dict) else value

    return {k: v if k == "input" else clean(v) for k, v in data.items() if k not in _SDK_ONLY}
