"""The client: the same calls whether the engine is in this process or behind Kafka."""

import asyncio
from collections.abc import AsyncIterable, Iterable, Mapping
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, Unpack

from pydantic import BaseModel, ValidationError
from typing_extensions import TypeForm

from parl import listing
from parl.offered_tools import OfferedTools
from parl.recovery import may_write, rerun_id, rerun_request
from parl.request_options import (
    UNTYPED,
    Plan,
    SubmitKeywords,
    checked_name,
    checked_tenant,
    context_of,
    intent_of,
    new_request_id,
    request_options_of,
)
from parl.run import Run
from parl.tool_calls import Api, NamedTurn, ToolCalls, ToolMessages
from parl.transports.base import Transport
from parl.transports.replies import RunReplies
from parl_executor_wasm.deploying import Deployer
from parl_infra.sqlite.database import Unwritable
from parl_infra.tasks import Tasks
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.catalog import AgentEntry, find_agent
from parl_schemas.errors import (
    ConfigError,
    Conflict,
    ParlError,
    UnknownAgent,
    UnknownRun,
    Unreachable,
    describe_error,
    explain,
)
from parl_schemas.outcomes import AnswerT, Outcome, Page, Status, Summary
from parl_schemas.records import Submit
from parl_schemas.stats import ToolStatus
from parl_schemas.streams import TokenStream
from parl_schemas.values import escape_surrogates, printable

_MAX_TURN_ID = 200  # Leaves room for the suffix that names each call's run.


class Client:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.offered_tools = OfferedTools(transport)
        self._streams = Tasks(transport.replies.close)

    async def submit(
        self,
        question: str | None = None,
        *,
        plan: Plan | None = None,
        agent: str | None = None,
        intent: Mapping[str, Any] | BaseModel | None = None,
        version: str | None = None,
        request_id: str | None = None,
        tenant: str | None = None,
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

        The model is shown `history` (dicts of role and content) and `instructions`, and may call
        only the named `tools`. The answer is an `output_type`. Tools find `context` in their
        `parl.Context`, and the model never sees it.

        In place of a question or a plan, an `agent` takes an `intent`. `version` pins one.
        If runs are traced, this one's spans go under `traceparent`, a W3C header's value.
        """
        request = {
            "question": question,
            "agent": agent,
            "intent": intent_of(intent),
            "version": version,
            "traceparent": traceparent,
            "brief": request_options_of(history, instructions, tools, output_type),
            "context": context_of(context),
        }
        return await self._submit(plan, request_id, tenant, output_type, request)

    async def run(
        self,
        question: str | None = None,
        *,
        plan: Plan | None = None,
        **options: Unpack[SubmitKeywords[AnswerT]],
    ) -> Outcome[AnswerT]:
        """`submit`, then `result`."""
        return await (await self.submit(question, plan=plan, **options)).result()

    async def _submit(
        self,
        plan: Plan | None,
        request_id: str | None,
        tenant: str | None,
        output_type: Any,
        request: dict[str, Any],
    ) -> Run:
        """Builds and sends a `Submit`. `request` has its remaining fields."""
        await self.transport.pacer.acquire()
        streamed = not isinstance(plan, str | None)
        if streamed and not isinstance(plan, AsyncIterable):
            raise ConfigError(f"plan is a string or an async iterable, not {type(plan).__name__}")
        if isinstance(question := request.get("question"), str):
            request["question"] = escape_surrogates(question)
        try:
            submit = Submit(
                request_id=new_request_id() if request_id is None else request_id,
                tenant=DEFAULT_TENANT if tenant is None else tenant,
                plan=escape_surrogates(plan) if isinstance(plan, str) else None,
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
        if not isinstance(plan, str | None) and replies.outcome is None:
            # The iterable is the caller's own code, so it keeps the caller's context variables.
            self._streams.spawn(self._stream(plan, submit, replies), copy_context())
        return run

    async def _require(self, agent: str, version: str | None, tenant: str) -> None:
        known = self.transport.catalog().agents_of(tenant).get(agent)
        if known is not None and known.app is not None and version is None:
            return  # No deployment can change an app's agent, so there is nothing to look up.
        try:
            find_agent(await self.agents(tenant=tenant), agent, version)
        except UnknownAgent:  # It may have been deployed just now.
            await self.transport.registry.agents(fresh=True)
            find_agent(await self.agents(tenant=tenant), agent, version)

    async def _stream(
        self, chunks: AsyncIterable[str], submit: Submit, replies: RunReplies
    ) -> None:
        stream = TokenStream(submit, 0, self.transport.append)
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
        like: str | None = None,
    ) -> list[Summary]:
        """The latest runs or, with `like`, those nearest to that text.

        `status` UNKNOWN finds those with a step to settle. `since` and `until` are of a run's
        start, in ms since 1970.
        """
        wanted = listing.Filter(status, tool, agent, since, until)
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
    ) -> Page:
        """As `runs`, with a cursor that new runs don't shift. It reads at most 2,000 runs."""
        if limit < 1:
            raise ConfigError(f"limit is 1 or more, not {limit}")
        wanted = listing.Filter(status, tool, agent, since, until)
        return await listing.page(self.transport, checked_tenant(tenant), wanted, limit, cursor)

    async def tools(self, *, tenant: str | None = None) -> list[ToolStatus]:
        """The tools that the tenant may use, and how each has done in the last minute."""
        return await listing.tools(self.transport, checked_tenant(tenant))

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
        turn = None if request_id is None else NamedTurn(request_id, submit, find)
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
        request = rerun_request(outcome, first, from_step, catalog)
        if may_write(outcome, catalog):
            request_id = await self._name_rerun(run, outcome, request_id)
        plan = outcome.plan if first.agent is None else None
        return await self._submit(plan, request_id, run.tenant, run.output_type, request)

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

    async def _submit_for_model(self, plan: str, request_id: str | None, tenant: str) -> Run:
        """A plan that a model outside PARL wrote. It may call only the `offered_tools`."""
        return await self._submit(plan, request_id, tenant, None, {"by_model": True})

    async def agents(self, *, tenant: str | None = None) -> dict[str, AgentEntry]:
        """The agents, or the tenant's, each with its `versions` and their `weights`."""
        self.transport.replies.check()
        agents = await self.transport.agents()
        return dict(agents if tenant is None else self.transport.catalog().agents_of(tenant))

    async def deploy(
        self,
        agent: str,
        wasm: str | Path | bytes | None = None,
        *,
        version: str,
        weight: int = 100,
        tools: Iterable[str] | None = None,
        limits: Mapping[str, int] | None = None,
        tenant: str | None = None,
    ) -> AgentEntry:
        """Compiles the module, then gives this version `weight` percent of the agent's new runs.

        Without `wasm`, the version is one that is deployed, or else the project's build. It may
        call only `tools`, which defaults to the list in parl.toml, or to the main version's. So do
        its `limits`, which are `max_exec_time_ms` and `wasm_memory_limit_mb`.
        All tenants share an agent. With `tenant`, it must be one that this tenant may call.
        """
        module = Path(wasm) if isinstance(wasm, str) else wasm
        deployer = self._deployer(agent, tenant)
        return await deployer.deploy(agent, module, version, weight, tools, limits or {})

    async def rollback(self, agent: str, *, tenant: str | None = None) -> AgentEntry:
        """Ends the canary or, if there is none, goes back to the version before."""
        if tenant is not None:  # So that a hint names only the tenant's agents.
            await self._require(agent, None, tenant)
        return await self._deployer(agent, tenant).rollback(agent)

    async def undeploy(self, agent: str) -> None:
        """Removes every version of the agent for new runs. Runs in flight go on."""
        await self._deployer(agent, None).undeploy(agent)

    def _deployer(self, agent: str, tenant: str | None) -> Deployer:
        self.transport.replies.check()
        if (entry := self.transport.catalog().agents.get(agent)) and entry.app is not None:
            raise Conflict(f"{agent} is part of the app {entry.app}, and is deployed with its code")
        allowed = None if tenant is None else self.transport.catalog().policy(tenant).tools
        if allowed is not None and agent not in allowed:
            raise UnknownAgent(f"{agent[:200]} is not among the tools of the tenant {tenant}")
        return Deployer(self.transport.registry)

    async def _close(self, cancel: bool) -> None:
        await self._streams.cancel()
        if cancel:
            runs = [
                Run(self.transport, replies)
                for replies in self.transport.replies.unfinished.values()
            ]
            with suppress(ParlError):
                await asyncio.gather(*(run.cancel() for run in runs))
                await asyncio.gather(*(run.result() for run in runs))
