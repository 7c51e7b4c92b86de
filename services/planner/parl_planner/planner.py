"""Turns a request into a stream of numbered tokens with an explicit end."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from parl_infra.ports import Threads
from parl_infra.tasks import first_of
from parl_infra.telemetry import logs, tracing
from parl_infra.threads import earlier_ids
from parl_planner import history
from parl_planner.budget import OUT_OF_TOKENS, Budget
from parl_planner.examples import Examples
from parl_planner.metrics import MODEL_METRICS
from parl_planner.models import ModelChoice, Models
from parl_planner.prompts import Prompt
from parl_planner.replies import NativeReply, Reply, StreamEnd
from parl_planner.shortlist import shown_tools
from parl_planner.toolset import Toolset
from parl_schemas.catalog import Catalogs
from parl_schemas.errors import ConfigError
from parl_schemas.messages import PlanRequest
from parl_schemas.records import RequestOptions, RunRecord
from parl_schemas.settings import Settings
from parl_schemas.streams import TokenStream
from parl_schemas.threads import Turn
from parl_schemas.values import printable

if TYPE_CHECKING:
    from parl_infra.similar.snapshots import Example


_CUT_NOTE = "the model saw only part of the results, cut to {:,} characters (model_results_chars)"


class _Active(NamedTuple):
    round: int
    dropped: asyncio.Event


class _Inputs(NamedTuple):
    """What a prompt needs besides the request, whichever model it is for."""

    tools: Toolset
    examples: "Sequence[Example]"
    turns: Sequence[Turn] = ()
    has_older_turns: bool = False


class Planner:
    def __init__(
        self,
        settings: Settings,
        catalogs: Catalogs,
        append: Callable[[RunRecord], None],
        threads: Threads,
    ) -> None:
        self.examples = Examples(settings)
        self.models = Models(settings)
        self._append = append
        self._threads = threads
        self._active: dict[str, _Active] = {}
        self._toolset = lru_cache(64)(lambda version, *which: Toolset(catalogs[version], *which))
        MODEL_METRICS.start()

    async def aclose(self) -> None:
        await self.models.aclose()

    async def answer(self, request: PlanRequest) -> None:
        """A run reads one stream at a time, so a newer request closes the one before it."""
        key = request.key
        if (earlier := self._active.get(key)) is not None:
            if earlier.round >= request.round:
                return
            earlier.dropped.set()
        if request.kind == "stop":
            return
        stream = TokenStream(request, request.round, self._append)
        active = self._active[key] = _Active(request.round, asyncio.Event())
        try:
            heartbeats = _send_heartbeats(stream, request.heartbeat_ms / 1000)
            await first_of(self._ask(request, stream), heartbeats, active.dropped.wait())
        finally:
            if self._active.get(key) is active:
                del self._active[key]

    async def _ask(self, request: PlanRequest, stream: TokenStream) -> None:
        options = request.brief or RequestOptions()
        try:
            choices = self.models.in_order(options.model)
        except ConfigError as error:
            stream.end("error", printable(str(error)))
            return
        only = None if options.tools is None else frozenset(options.tools)
        tools = self._toolset(request.catalog, only, bool(options.interactive))
        inputs = _Inputs(tools, await self.examples.find(request, tools.specs))
        if request.thread is not None:
            inputs = await self._with_thread(request, inputs)
        errors: list[str] = []
        for choice in choices:
            ending = await _ask_one(choice, request, inputs, stream)
            # A stream that broke has sent text, so the run must discard that and ask again.
            if not choice.is_down_by(ending) or ending.end == "broken":
                break
            errors.append(ending.error or "")
        else:
            ending = ending._replace(error="; ".join(errors))
        if choice.name != (wanted := options.model or self.models.names[0]):
            stream.note(f"the model {wanted} was down, so its fallback {choice.name} was asked")
        if ending.error_type == OUT_OF_TOKENS:
            stream.run_out_of_tokens(ending.usage)
        else:
            stream.end(ending.end, ending.error, ending.usage)

    async def _with_thread(self, request: PlanRequest, inputs: _Inputs) -> _Inputs:
        assert request.thread is not None and request.turn is not None
        turn = Turn(request_id=request.turn, tenant=request.tenant, thread=request.thread)
        ids = await earlier_ids(self._threads, turn)
        first = history.first_needed(len(ids))
        found = await self._threads.ended_turns(turn.tenant, turn.thread, ids[first:])
        turns = [earlier for earlier in found if earlier is not None and not earlier.forgotten]
        return inputs._replace(turns=turns, has_older_turns=first > 0)


async def _ask_one(
    choice: ModelChoice, request: PlanRequest, inputs: _Inputs, stream: TokenStream
) -> StreamEnd:
    settings, model = choice.settings, await choice.client()
    tools = shown_tools(inputs.tools, request, inputs.turns, settings)
    is_python = settings.model_spelling == "python"
    stream.set_language("python" if is_python else None)
    must_answer = request.kind == "join" and not (request.may_replan and tools.specs)
    extra: dict[str, Any] = {}
    reply, schema = Reply(request, stream), request.brief and request.brief.output_schema
    if settings.model_spelling == "native":
        reply = NativeReply(request, stream, tools)
        if tools.specs and not must_answer:
            extra["tools"] = tools.definitions
    elif request.kind != "join":
        if tools.specs and not is_python and await model.has_grammars():
            grammar, trace = tools.grammar, settings.model_spelling == "trace"
            extra = model.grammar(grammar.trace if trace else grammar.numbered(request.next_step))
    elif schema and (must_answer or request.rejected) and await model.has_grammars():
        # Not on a first try that may replan: the schema leaves no way to ask for more calls.
        named = {"name": "answer", "schema": schema}
        extra["response_format"] = {"type": "json_schema", "json_schema": named}
    thread = history.fit(inputs.turns, settings.model_thread_chars, inputs.has_older_turns)
    prompt = Prompt(request, tools, settings, inputs.examples, thread)
    messages, budget = prompt.messages(), None
    if request.tokens_left is not None:
        budget = Budget(request.tokens_left, messages, extra.get("tools"))
        if budget.for_reply < 1:
            return StreamEnd("error", error_type=OUT_OF_TOKENS)
        stream.prepay(budget.prompt_tokens)
    if prompt.is_cut:
        stream.note(_CUT_NOTE.format(settings.model_results_chars))
    name, about = f"chat {settings.model}", {"parl.asked_for": request.kind}
    with tracing.span(name, request.traceparent, about) as span, logs.about(request):
        call = model.stream(messages, extra, reply, span.attributes, budget)
        ending = await MODEL_METRICS.count(call)
        if ending.error_type is not None:
            span.error, span.attributes["error.type"] = ending.error, ending.error_type
    return ending


async def _send_heartbeats(stream: TokenStream, seconds: float) -> None:
    """Lets the run tell a model that thinks for a long time from a planner that died."""
    while True:
        before = stream.seq
        await asyncio.sleep(seconds)
        if stream.seq == before:
            stream.heartbeat()
