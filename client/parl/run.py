"""A handle to one run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic

from parl import decisions
from parl.decisions import Changes, has_taken
from parl.recovery import NOT_GIVEN, Finding, is_settled_as, settled, settlement_for
from parl.request_options import message_of, with_typed_answer
from parl.transports.base import Transport
from parl.transports.replies import RunReplies
from parl_executor.tool import AppTools, entry_of
from parl_executor_python.agents.agent import PythonAgent
from parl_executor_python.agents.checking import CodeCheck, check
from parl_infra.tasks import now_ms
from parl_schemas.built_ins import SLEEP
from parl_schemas.catalog import Catalog
from parl_schemas.diagnosis import Diagnosis
from parl_schemas.errors import Conflict, ParlError, UnknownRun
from parl_schemas.outcomes import AnswerT, ErrorCode, Event, Outcome, Status, read_events
from parl_schemas.records import Cancel, Decision, Response, RunRecord
from parl_schemas.threads import Turn
from parl_schemas.values import printable

if TYPE_CHECKING:
    from parl_core.replay import Replay


class Run(Generic[AnswerT]):
    def __init__(
        self,
        transport: Transport,
        replies: RunReplies,
        fingerprints: tuple[str, ...] = (),
        output_type: Any = None,
    ) -> None:
        self.request_id = replies.request_id
        self.tenant = replies.tenant
        self.output_type = output_type
        self._transport = transport
        self._replies = replies
        self._fingerprints = fingerprints  # Set if the request_id may belong to another request.
        self._shown: dict[int, str] = {}  # Hashes of the arguments that waiting steps showed.

    def __repr__(self) -> str:
        return f"Run({self.request_id!r})"

    def _check(self) -> None:
        theirs = self._replies.fingerprint
        if self._fingerprints and theirs is not None and theirs not in self._fingerprints:
            raise self._replies.conflict_error()

    async def result(self) -> Outcome[AnswerT]:
        """Waits for the end. A failed run is returned, not raised."""
        await self._replies.until(self._check)
        self._check()
        outcome = self._replies.outcome
        assert outcome is not None
        return outcome if self.output_type is None else with_typed_answer(outcome, self.output_type)

    async def status(self) -> Outcome:
        """The run's state now: its outcome, or the same shape with RUNNING or WAITING."""
        view = await self._transport.status(self._replies)
        self._shown |= {n: s.args_hash for n, s in view.steps.items() if s.awaits_approval}
        return view

    async def diagnose(self, status: Outcome | None = None) -> Diagnosis:
        """Why the run failed, waits or took so long: now, or as it was in this `status`."""
        from parl_core.diagnosis import diagnose, run_with_tools_error
        from parl_infra.outages import read_outages

        view, other = status or await self.status(), None
        if (name := run_with_tools_error(view)) is not None:
            with suppress(ParlError):  # It may have expired.
                other = await self._transport.status(
                    self._transport.replies.open(self.tenant, name)
                )
        return diagnose(view, now_ms(), other, await read_outages(self._transport.registry.store))

    async def events(self, start: int = 0) -> AsyncIterator[Event]:
        """Every step change and piece of the answer, from the `seq` of `start` to the run's end."""
        replies, next_seq = self._replies, max(start, 0)

        def has_events() -> bool:
            self._check()
            return len(replies.events) > next_seq

        if replies.outcome is None and not replies.wants_events:
            replies.wants_events = True
            self._transport.follow(replies)
        while True:
            await replies.until(has_events)
            self._check()
            outcome = replies.outcome
            if outcome is None:
                events = replies.events[next_seq:]
            else:
                events = read_events(outcome.journal, outcome.created_at, next_seq, outcome.answer)
            next_seq += len(events)
            for event in events:
                if event.args_hash is not None and event.step is not None:
                    self._shown[event.step] = event.args_hash
                    event = event.model_copy(deep=True)  # The run may hold the same arguments.
                yield event
            if outcome is not None:
                return

    async def cancel(self) -> None:
        """Asks the run to stop. `result` returns once its writes are settled and undone."""
        if self._replies.outcome is None:
            await self._send(Cancel(request_id=self.request_id, tenant=self.tenant))

    async def send(self, name: str, value: Any = None, *, message_id: str | None = None) -> None:
        """Gives the run's agent a message, which is kept until it calls `parl.receive(name)`.

        A `message_id` counts once, so sending it again is safe. Raises `Conflict` if the run has
        ended without this message.
        """
        send, replies = (
            message_of(self.request_id, self.tenant, name, value, message_id),
            self._replies,
        )
        replies.receipts[send.message_id] = None
        try:
            is_kept = await self._transport.send(send, replies)
        finally:
            receipt = replies.receipts.pop(send.message_id, None)
        self._check()
        refusal = receipt.refusal if receipt else await self._refusal(send.message_id, is_kept)
        if refusal is not None:
            raise Conflict(f"run {self.request_id} {refusal}")

    async def _refusal(self, message_id: str, is_kept: bool) -> str | None:
        """With no receipt: the run has ended, or its owner is another process, or it has none."""
        view = self._replies.outcome or await self._transport.status(self._replies)
        if view.agent is not None and message_id in (view.agent.message_ids or ()):
            return None
        if view.ended_at is not None:
            return f"has ended {view.status}, so it can receive no message"
        if view.agent is None:
            return "is not an agent's, so it can receive no message"
        return None if is_kept else "has refused the message: it is ending, or is at a limit"

    async def approve(
        self,
        step: int,
        *,
        args_hash: str | None = None,
        args: Changes | None = None,
        by: str | None = None,
    ) -> None:
        """Approves the arguments that this handle last showed, or those with `args_hash`.

        `args` has any arguments to change: for a `for`, in every item, or as a list with a dict
        for each. The outcome keeps both versions, and `by`, the approver's name.
        """
        view = await self._transport.status(self._replies)
        current = decisions.waiting_step(view, step, "approval").args_hash
        name = f"step {step} of run {self.request_id}"
        self._check_shown(step, args_hash or self._shown.get(step, current), current)
        catalog = await self._transport.known_catalog() if args else self._transport.catalog()
        decision = decisions.approval(view, step, args, by, catalog)
        if decision.args is None:
            await self._send(decision)
        elif (after := await self._apply(decision)) and not has_taken(after.steps[step], decision):
            raise Conflict(f"{name} did not take the changes; another may have decided it first")

    async def deny(
        self,
        step: int,
        reason: str | None = None,
        *,
        args_hash: str | None = None,
        by: str | None = None,
    ) -> None:
        """The step, or its question, fails. So does the run, unless something makes that good.

        With `args_hash`, only if the step still awaits approval of those arguments.
        """
        view, why = await self._transport.status(self._replies), reason and printable(reason, 500)
        names = decisions.names(view, by)
        if step in view.steps and view.steps[step].waits_for == "answer" and not args_hash:
            refusal = "the user declined to answer" + (f": {why}" if why else "")
            for id in filter(None, (call.call_id for call in view.steps[step].calls)):
                self._transport.append(Response(**names, call=id, refusal=refusal))
        else:
            seen = decisions.waiting_step(view, step, "approval").args_hash
            self._check_shown(step, args_hash or seen, seen)
            decision = Decision(**names, step=step, approve=False, args_hash=seen, reason=why)
            self._transport.append(decision)
        await self._transport.flush()

    def _check_shown(self, step: int, shown: str, current: str) -> None:
        if shown != current:
            name = f"step {step} of run {self.request_id}"
            raise Conflict(f"{name} now has other arguments than those shown; look at it again")

    async def respond(
        self, step: int, value: Any, *, item: int | None = None, by: str | None = None
    ) -> None:
        """Answers an `ask_user` step, or one `item` of it if it is a `for`.

        Raises `ConfigError` if the value is not among its choices, or does not fit its schema.
        """
        view = await self._transport.status(self._replies)
        call = decisions.question_of(decisions.waiting_step(view, step, "answer"), step, item)
        response = decisions.response(view, call, value, by)
        if (after := await self._apply(response)) is not None:
            call = after.steps[step].calls[item or 0]
            if call.status is not Status.SUCCESS or call.output != response.value:
                raise Conflict(f"step {step} of run {self.request_id} had just ended otherwise")

    async def _apply(self, record: RunRecord) -> Outcome | None:
        """The run once it has had this record, or None if the record waits for a process."""
        is_kept = await self._transport.send(record, self._replies)
        return None if is_kept else await self._transport.status(self._replies)

    async def _send(self, record: RunRecord) -> None:
        self._transport.append(record)
        await self._transport.flush()

    async def settle(
        self,
        step: int,
        *,
        applied: bool,
        output: Any = NOT_GIVEN,
        item: int | None = None,
        superseded: bool = False,
        attempts: int | None = None,
        note: str = "",
        by: str | None = None,
    ) -> Outcome:
        """Records what a person found out about a write in doubt. A run that waits for that goes
        on, and retries the write if it was not applied. One that has ended keeps its status.

        `item` picks one of a `for`. With `superseded`, `step` indexes `Outcome.superseded`. With
        `attempts`, it counts only if the call has had so many. If it is the write's undo that is
        in doubt, `applied` says whether the write still stands.
        """
        before = await self._transport.status(self._replies)
        finding = Finding(step, item, superseded, applied, output, printable(note), by, attempts)
        if before.ended_at is None:
            settlement = settlement_for(before, finding)
            now = await self._apply(settlement)
            if now is not None and not is_settled_as(now, before, finding):
                raise Conflict(f"run {self.request_id} was settled by another meanwhile")
            return now or before
        after = settled(before, finding)
        if (stored := await self._amend(after)) != after:
            raise Conflict(f"run {self.request_id} was settled by another meanwhile")
        return stored

    async def _amend(self, revised: Outcome) -> Outcome:
        """Stores a revision and gives the stored outcome, which differs if another writer won."""
        await self._transport.amend(revised)
        for _ in range(200):
            stored = await self._transport.status(self._replies)
            if stored.revision >= revised.revision:
                if stored.thread is not None:
                    catalog = await self._transport.known_catalog()
                    self._transport.threads.put(Turn.of(stored, catalog))
                    await self._transport.threads.flush()
                return stored
            await asyncio.sleep(0.05)
        raise ParlError("it is logged, but no orchestrator is running to show it in the store")

    async def _refuse_if_forgotten(self) -> None:
        """Kafka may still have its log."""
        if (await self._transport.status(self._replies)).forgotten:
            raise Conflict(f"run {self.request_id} has been forgotten")

    async def replay(self) -> "Replay":
        """Runs the machine over this run's log, and calls no tool."""
        from parl_core.replay import Replay

        await self._refuse_if_forgotten()
        log = await self._transport.history(self._replies)
        return Replay(self._transport.catalogs).feed(log)

    async def check(self, app: AppTools) -> CodeCheck:
        """Whether the app's code fits the log of this run of its agent. No tool is called."""
        from parl_core.replay import recorded_turns

        await self._refuse_if_forgotten()
        catalogs, state = self._transport.catalogs, await self._transport.state(self._replies)
        if state is None:
            raise UnknownRun("the start of the run's log is past retention_ms")
        if (turn := recorded_turns(state, catalogs)) is None:
            raise Conflict(f"run {self.request_id} has no turn of an app's agent to check")
        agents = {t.spec.name: t for t in app.tools() if isinstance(t, PythonAgent)}
        if turn.agent not in agents:
            return CodeCheck(False, f"the app {app.name} has no agent named {turn.agent}")
        entries = [*map(catalogs.entry, state.catalog.split("+")), entry_of(app.name, app.tools())]
        has_failed = state.verdict.error_code in (ErrorCode.AGENT_FAILED, ErrorCode.BAD_REQUEST)
        found = await asyncio.to_thread(
            check, agents[turn.agent], turn, Catalog.of(entries), has_failed
        )
        scrub = state.secrets.scrubber.value
        return CodeCheck(found.fits, scrub(found.cause), scrub(found.new_calls))


def only_waits(view: Outcome) -> bool:
    """Whether the run has nothing to do but wait: for a person, a message or other code."""
    busy = any(s.status is Status.RUNNING and s.tool != SLEEP for s in view.steps.values())
    return view.status is Status.WAITING and not busy
