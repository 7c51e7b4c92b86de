"""Turns a request into a stream of numbered tokens with an explicit end."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from parl_infra.tasks import first_of
from parl_infra.telemetry import logs, tracing
from parl_planner.examples import Examples
from parl_planner.metrics import MODEL_METRICS
from parl_planner.prompts import Prompt
from parl_planner.replies import NativeReply, Reply
from parl_planner.toolset import Toolset
from parl_schemas.catalog import Catalogs
from parl_schemas.messages import PlanRequest
from parl_schemas.records import RequestOptions, RunRecord
from parl_schemas.settings import Settings
from parl_schemas.streams import TokenStream

if TYPE_CHECKING:
    from parl_planner.model import Model


_CUT_NOTE = "the model saw only part of the results, cut to {:,} characters (model_results_chars)"


class _Active(NamedTuple):
    round: int
    dropped: asyncio.Event


class Planner:
    def __init__(
        self, settings: Settings, catalogs: Catalogs, append: Callable[[RunRecord], None]
    ) -> None:
        self.examples = Examples(settings)
        self._settings = settings
        self._append = append
        self._model: Model | None = None
        self._loading = asyncio.Lock()
        self._active: dict[str, _Active] = {}
        self._toolset = lru_cache(64)(lambda version, only: Toolset(catalogs[version], only))
        MODEL_METRICS.start()

    async def model(self) -> "Model":
        """The model's client, loaded at first use in a thread: the SDK takes a second to import."""

        def load() -> "Model":
            from parl_planner.model import Model

            return Model(self._settings)

        async with self._loading:
            self._model = self._model or await asyncio.to_thread(load)
        return self._model

    async def aclose(self) -> None:
        if self._model is not None:
            await self._model.close()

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
        settings, options = self._settings, request.brief or RequestOptions()
        if settings.model is None:
            stream.end("error", "a question needs a model: set PARL_MODEL where the planner runs")
            return
        model = await self.model()
        only = None if options.tools is None else frozenset(options.tools)
        tools = self._toolset(request.catalog, only)
        examples = await self.examples.find(request, tools.specs)
        must_answer = request.kind == "join" and not (request.may_replan and tools.specs)
        extra: dict[str, Any] = {}
        reply, schema = Reply(request, stream), options.output_schema
        if settings.model_spelling == "native":
            reply = NativeReply(request, stream, tools)
            if tools.specs and not must_answer:
                extra["tools"] = tools.definitions
        elif request.kind != "join":
            if tools.specs and await model.has_grammars():
                grammar, trace = tools.grammar, settings.model_spelling == "trace"
                rules = grammar.trace if trace else grammar.numbered(request.next_step)
                extra = model.grammar(rules)
        elif schema and (must_answer or request.rejected) and await model.has_grammars():
            # Not on a first try that may replan: the schema leaves no way to ask for more calls.
            named = {"name": "answer", "schema": schema}
            extra["response_format"] = {"type": "json_schema", "json_schema": named}
        prompt = Prompt(request, tools, settings, examples)
        messages = prompt.messages()
        if prompt.is_cut:
            stream.note(_CUT_NOTE.format(settings.model_results_chars))
        name, about = f"chat {settings.model}", {"parl.asked_for": request.kind}
        with tracing.span(name, request.traceparent, about) as span, logs.about(request):
            call = model.stream(messages, extra, reply, span.attributes)
            ending = await MODEL_METRICS.count(call)
            if ending.error_type is not None:
                span.error, span.attributes["error.type"] = ending.error, ending.error_type
        stream.end(ending.end, ending.error, ending.usage)


async def _send_heartbeats(stream: TokenStream, seconds: float) -> None:
    """Lets the run tell a model that thinks for a long time from a planner that died."""
    while True:
        before = stream.seq
        await asyncio.sleep(seconds)
        if stream.seq == before:
            stream.heartbeat()
