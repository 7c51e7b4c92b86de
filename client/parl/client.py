"""The client: the same calls whether the engine is in this process or behind Kafka."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Unpack

from pydantic import BaseModel, ValidationError
from typing_extensions import TypeForm

from parl import listing
from parl.agent_methods import AgentMethods
from parl.offered_tools import OfferedTools
from parl.recovery import may_write, rerun_id, rerun_plan, rerun_request, with_read_rerun
from parl.request_options import (
    UNTYPED,
    Plan,
    PlanKind,
    SubmitKeywords,
    checked_name,
    checked_tenant,
    checked_thread,
    context_of,
    intent_of,
    new_request_id,
    one_plan,
    params_of,
    request_options_of,
)
from parl.run import Run
from parl.tool_calls import Api, Deduplicator, ToolCalls, ToolMessages
from parl.transports.base import Transport
from parl.transports.replies import RunReplies
from parl_infra.sqlite.database import Unwritable
from parl_infra.tasks import Tasks
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.built_ins import ASK_USER
from parl_schemas.errors import (
    ConfigError,
    Conflict,
    ParlError,
    UnknownRun,
    Unreachable,
    describe_error,
    explain,
)
from parl_schemas.outcomes import AnswerT, Outcome, Status
from parl_schemas.records import RequestOptions, Submit
from parl_schemas.stats import Heatmap, ToolStatus
from parl_schemas.streams import TokenStream
from parl_schemas.summaries import Page, Summary
from parl_schemas.threads import Turn
from parl_schemas.values import escape_surrogates, printable

_MAX_TURN_ID = 200  # Leaves room for the suffix that names each call's run.


class Client(AgentMethods):
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.offered_tools = OfferedTools(transport)
        self._streams = Tasks(transport.replies.close)

    async def submit(
        self,
        question: str | None = None,
        *,
        plan: Plan | None = None,
        code: Plan | None = None,
        params: Mapping[str, Any] | None = None,
        agent: str | None = None,
        intent: Mapping[str, Any] | BaseModel | None = None,
        version: str | None = None,
        request_id: str | None = None,
        tenant: str | None = None,
        thread: str | None = None,
        interactive: bool = False,
        model: str | None = None,
        max_tokens: int | None = None,
        history: Iterable[Mapping[str, Any]] | None = None,
        instructions: str | None = None,
        tools: Iterable[str] | None = None,
        output_type: TypeForm[AnswerT] = UNTYPED,
        context: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
    ) -> Run[AnswerT]:
        """Starts a run, and returns once it is in the log. It waits while the engine is behind.

        With a question the model plans and answers; with both it only answers. A `request_id`
        that was submitted before attaches to that run, or raises `Conflict` if the request differs.
        `code` is a plan in Python. Either kind of plan is a string, or an async iterable of chunks.
        It gets values from `params`, which are never read as its text: `$sku`, or `sku` in Python.

        The model is shown `history` (dicts of role and content) and `instructions`, and may call
        only the named `tools`. The answer is an `output_type`. Tools find `context` in their
        `parl.Context`, and the model never sees it.

        With `thread`, the run is that conversation's next turn: it waits for the turns before it,
        and the model is shown them. `interactive` says that somebody is there to answer, so the
        model may call `ask_user`. `model` names one of the planners' `[models.NAME]` tables, and
        `max_tokens` is the budget of the run and its children.

        In place of a question or a plan, an `agent` takes an `intent`. `version` pins one.
        If runs are traced, this one's spans go under `traceparent`, a W3C header's value.
        """
        request = {
            "question": question,
            "params": params_of(params),
            "agent": agent,
            "intent": intent_of(intent),
            "version": version,
            "traceparent": traceparent,
            "thread": thread,
            "brief": request_options_of(
                history, instructions, tools, output_type, interactive, model, max_tokens
            ),
            "context": context_of(context),
        }
        return await self._submit(*one_plan(plan, code), request_id, tenant, output_type, request)

    async def run(
        self,
        question: str | None = None,
        *,
        plan: Plan | None = None,
        code: Plan | None = None,
        **options: Unpack[SubmitKeywords[AnswerT]],
    ) -> Outcome[AnswerT]:
        """`submit`, then `result`."""
        return await (await self.submit(question, plan=plan, code=code, **options)).result()

    async def _submit(
        self,
        kind: PlanKind,
        plan: Plan | None,
        request_id: str | None,
        tenant: str | None,
        output_type: Any,
        request: dict[str, Any],
        sending: Callable[[Run], None] | None = None,
    ) -> Run:
        """Builds and sends a `Submit`. `request` has its remaining fields. `sending` is given the
        handle at the point from which the run starts even if this call is cancelled."""
        await self.transport.backpressure.acquire()
        streamed = not isinstance(plan, str | None)
        if streamed and not isinstance(plan, AsyncIterable):
            raise ConfigError(f"{kind} is a string or an async iterable, not {type(plan).__name__}")
        if isinstance(question := request.get("question"), str):
            request["question"] = escape_surrogates(question)
        request[kind] = escape_surrogates(plan) if isinstance(plan, str) else None
        try:
            submit = Submit(
                request_id=new_request_id() if request_id is None else request_id,
                tenant=DEFAULT_TENANT if tenant is None else tenant,
                streamed=streamed,
                **request,
            )
        except ValidationError as error:
            raise ConfigError(explain(error)) from None
        if submit.agent is not None:
            await self._require(submit.agent, submit.version, submit.tenant)
        await self.transport.admit(submit)
        replies = self.transport.replies.open(submit.tenant, submit.request_id)
        named = request_id is not None
        self.transport.replies.hold(replies)
        fingerprints = submit.fingerprints if named else ()
        run = Run(self.transport, replies, fingerprints, output_type)
        if sending is not None:
            sending(run)
        replies.submits_in_flight += 1
        try:
            await self.transport.submit(submit, replies, named)
        except Unwritable:  # Nothing was logged.
            self.transport.replies.release(replies)
            raise
        except Unreachable as error:
            raise Unreachable(f"{error}; its request_id is {submit.request_id}") from None
        finally:
            replies.submits_in_flight -= 1
        if named and replies.fingerprint not in (None, *fingerprints):
            self.transport.replies.release(replies)
            raise replies.conflict_error()
        if submit.thread is not None and replies.outcome is None:
            await self._take_place(submit, submit.thread)
        if not isinstance(plan, str | None) and replies.outcome is None:
            # The iterable is the caller's own code, so it keeps the caller's context variables.
            self._streams.spawn(self._stream(kind, plan, submit, replies), copy_context())
        return run

    async def _take_place(self, submit: Submit, thread: str) -> None:
        """Before `submit` returns, so that a later submit from any process comes after this one.
        And after the run is logged, so that the thread can tell a lost run from a late one."""
        turn = Turn(request_id=submit.request_id, tenant=submit.tenant, thread=thread)
        self.transport.threads.put(turn)
        await self.transport.flush()
        await self.transport.threads.flush()

    async def _stream(
        self, kind: PlanKind, chunks: AsyncIterable[str], submit: Submit, replies: RunReplies
    ) -> None:
        stream = TokenStream(submit, 0, self.transport.append)
        stream.set_language("python" if kind == "code" else None)
        try:
            async for chunk in chunks:
                if replies.outcome is not None:
                    return
                if not isinstance(chunk, str):
                    raise TypeError(f"a chunk of a plan is a str, not {type(chunk).__name__}")
                stream.write(chunk)
        except Exception as error:
            stream.end("broken", printable(describe_error(error)))
        else:
            stream.end("stop")

    async def get(
        self,
        request_id: str,
        *,
        tenant: str | None = None,
        output_type: TypeForm[AnswerT] = UNTYPED,
    ) -> Run[AnswerT]:
        """A run that any process submitted. An embedded run whose process died is resumed."""
        name = checked_name(request_id, tenant)
        replies = self.transport.replies.open(name.tenant, name.request_id)
        await self.transport.attach(replies)
        return Run(self.transport, replies, output_type=output_type)

    async def _find(self, request_id: str, tenant: str | None) -> Run | None:
        with suppress(UnknownRun):
            return await self.get(request_id, tenant=tenant)
        return None

    async def runs(
        self,
        *,
        limit: int = 20,
        status: Status | None = None,
        tenant: str | None = None,
        tool: str | None = None,
        agent: str | None = None,
        since: int | None = None,
        until: int | None = None,
        thread: str | None = None,
        depth: int | None = None,
        ended: bool | None = None,
        needs_person: bool = False,
        like: str | None = None,
    ) -> list[Summary]:
        """The latest runs or, with `like`, those nearest to that text.

        `status` UNKNOWN finds those with a step to settle. With FAILED, `tool` must be one that
        failed. `since` and `until` are of a run's start, in ms since 1970. `needs_person` finds
        approvals, questions, writes to settle, and agents whose code does not fit their run.
        """
        wanted = listing.Filter(
            status, tool, agent, since, until, thread, depth, ended, needs_person
        )
        if like is not None:
            return await listing.nearest(
                self.transport, checked_tenant(tenant), wanted, limit, like
            )
        return await listing.latest(self.transport, checked_tenant(tenant), wanted, limit)

    async def page(
        self,
        *,
        cursor: str | None = None,
        limit: int = 20,
        status: Status | None = None,
        tenant: str | None = None,
        tool: str | None = None,
        agent: str | None = None,
        since: int | None = None,
        until: int | None = None,
        thread: str | None = None,
        depth: int | None = None,
        ended: bool | None = None,
        needs_person: bool = False,
    ) -> Page:
        """As `runs`, with a cursor that new runs don't shift. It reads at most 2,000 runs."""
        if limit < 1:
            raise ConfigError(f"limit is 1 or more, not {limit}")
        wanted = listing.Filter(
            status, tool, agent, since, until, thread, depth, ended, needs_person
        )
        return await listing.page(self.transport, checked_tenant(tenant), wanted, limit, cursor)

    async def thread(
        self,
        thread: str,
        *,
        tenant: str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> list[Turn]:
        """The thread's turns, the oldest first: all, or the latest `limit`. With `before`, a
        request_id, only those that came before that turn."""

        async def status(request_id: str) -> Outcome | None:
            run = await self._find(request_id, tenant)
            return await run.status() if run else None

        name = checked_tenant(tenant)
        return await listing.turns(self.transport, name, thread, limit, before, status)

    async def forget(
        self, *, thread: str | None = None, request_id: str | None = None, tenant: str | None = None
    ) -> None:
        """Erases the text and values of a thread's runs, or of one run, with their children and
        reruns. Each request_id stays taken. Raises `Conflict`, and erases nothing, if one of the
        runs has not ended. With both names, it erases that turn, even if its run has expired."""
        from parl.forgetting import Eraser

        eraser = Eraser(self.transport, checked_tenant(tenant), partial(self._find, tenant=tenant))
        self.transport.replies.check()
        if thread is not None:
            await eraser.forget_turns(checked_thread(thread), request_id)
        elif request_id is not None:
            await eraser.forget_run(request_id)
        else:
            raise ConfigError("say what to forget: a thread, or a request_id")

    async def tools(self, *, tenant: str | None = None) -> list[ToolStatus]:
        """The tools that the tenant may use, and how each has done in the last minute."""
        return await listing.tools(self.transport, checked_tenant(tenant))

    async def heatmap(
        self, *, minutes: int = 60, columns: int = 30, tenant: str | None = None
    ) -> Heatmap:
        """How long ended runs took, by their start and by the depth of their graph."""
        return await listing.heatmap(self.transport, checked_tenant(tenant), minutes, columns)

    async def tool_definitions(
        self, api: Api = "openai", *, tools: Iterable[str] | None = None, tenant: str | None = None
    ) -> list[Any]:
        """The `tools` of a request to OpenAI's chat API, its `responses` API, or `anthropic`."""
        return ToolCalls.definitions(
            self.offered_tools.for_tenant(checked_tenant(tenant), tools), api
        )

    async def run_tool_calls(
        self,
        response: object,
        *,
        request_id: str | None = None,
        tools: Iterable[str] | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
    ) -> ToolMessages:
        """Runs the calls of an OpenAI or Anthropic response, and gives the messages to append.

        Of a stream, each read starts as its call arrives, and writes wait for the end. A call that
        fails gets its error as its message. `request_id` names this turn: given again, a call with
        the same tool and arguments gets its first result, and is not made again. A write with
        other arguments is not made either, if it may be a rewording of one that was.
        """
        if (
            request_id is not None
            and len(checked_name(request_id, tenant).request_id) > _MAX_TURN_ID
        ):
            raise ConfigError(f"request_id has at most {_MAX_TURN_ID} characters here")
        shared: SubmitKeywords = {"tenant": tenant, "context": context, "traceparent": traceparent}

        async def submit(plan: str, name: str | None) -> Run:
            return await self.submit(plan=plan, **shared | {"request_id": name})

        async def find(name: str) -> Run | None:
            return await self._find(name, tenant)

        offered = self.offered_tools.for_tenant(checked_tenant(tenant), tools)
        turn = None if request_id is None else Deduplicator(request_id, submit, find)
        return await ToolCalls(offered, submit, turn).run(response)

    async def rerun(
        self, run: Run[AnswerT], *, from_step: int | None = None, request_id: str | None = None
    ) -> Run[AnswerT]:
        """A new run of an ended one's plan, which reuses the results of the steps before this one:
        by default, those before the first that did not succeed.

        A write that stands is never made again: the same call takes its result, and a call to
        that tool with other arguments waits for approval. So a run that may write has one rerun,
        and calling this again gives that one.
        """
        outcome, replay = await run.status(), await run.replay()
        catalog, first = replay.catalog(), replay.submit
        assert first is not None
        request = rerun_request(outcome, replay, from_step)
        if has_one_rerun := may_write(outcome, catalog):
            request_id = await self._name_rerun(run, outcome, request_id)
        kind, plan = rerun_plan(outcome, first)
        rerun = await self._submit(kind, plan, request_id, run.tenant, run.output_type, request)
        while not has_one_rerun and (revised := with_read_rerun(outcome, rerun.request_id)):
            outcome = await run._amend(revised)
        return rerun

    async def _name_rerun(self, run: Run, outcome: Outcome, wanted: str | None) -> str:
        """Reserves the rerun's request_id in the first run's outcome before anything starts, so
        that two racing callers get the same rerun."""
        name = rerun_id(outcome) if wanted is None else checked_name(wanted, run.tenant).request_id
        if outcome.rerun is None and await self._find(name, run.tenant) is not None:
            outcome = await run.status()  # The other run may be this one's brand-new rerun.
            if outcome.rerun is None:
                raise Conflict(f"the request_id {name} is taken by a different request")
        if outcome.rerun is None:
            revised = outcome.model_copy(update={"rerun": name, "revision": outcome.revision + 1})
            outcome = await run._amend(revised)
        if outcome.rerun is None:
            raise Conflict(f"run {run.request_id} was settled by another meanwhile; try again")
        if wanted not in (None, outcome.rerun):
            raise Conflict(f"run {run.request_id} already has a rerun, which is {outcome.rerun}")
        return outcome.rerun

    async def _submit_for_model(
        self,
        kind: PlanKind,
        plan: str,
        request_id: str | None,
        tenant: str,
        may_ask: bool = False,
        sending: Callable[[Run], None] | None = None,
    ) -> Run:
        """A plan that a model outside PARL wrote. It may call only the `offered_tools`."""
        # Only a plan that asks says so, so that any other attaches from any client.
        options = RequestOptions(interactive=True) if may_ask and ASK_USER in plan else None
        request = {"by_model": True, "brief": options}
        return await self._submit(kind, plan, request_id, tenant, None, request, sending)

    async def _close(self, cancel: bool) -> None:
        await self._streams.cancel()
        if cancel:
            with suppress(ParlError):
                runs = [Run(self.transport, one) for one in self.transport.replies.unfinished()]
                await asyncio.gather(*(run.cancel() for run in runs))
                await asyncio.gather(*(run.result() for run in runs))
