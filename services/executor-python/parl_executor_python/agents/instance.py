"""One run of an agent's function: started, replayed or continued, a turn at a time."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from secrets import token_hex
from typing import Any, TypeVar

from parl_agent import Error, running
from parl_agent.loop import STUCK
from parl_executor.tool import BadArguments
from parl_executor_python.agents import failures, guards
from parl_executor_python.agents.call_log import CallLog, Mismatch
from parl_executor_python.agents.loop import AppLoop
from parl_executor_python.agents.tool_functions import ToolFunctions
from parl_executor_python.agents.values import as_answer
from parl_schemas.abi import AgentCommand, Fault, Finish, Log
from parl_schemas.agents import AgentReply, AppTurn
from parl_schemas.base import unchecked
from parl_schemas.catalog import Catalog
from parl_schemas.messages import Call

T = TypeVar("T")

_reply = unchecked(AgentReply)
_WHY_STUCK = "if it waits for I/O, or for a lock that runs share, make that a tool"


class Instance(running.Agent):
    loop: AppLoop

    def __init__(
        self,
        call: Callable[[dict[str, Any]], Coroutine[Any, Any, Any]],
        functions: ToolFunctions,
        fill_in: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        """`call` calls the agent's function, given a run's first event. `fill_in` gives an intent
        the defaults that would differ on a replay."""
        self.log = CallLog()
        super().__init__(AppLoop(self.log))
        self._call, self._functions, self._fill_in = call, functions, fill_in
        self._name = token_hex(4)
        self._main: asyncio.Task[Any] | None = None
        self._replays_until = 0  # The code has caught up once it has a result of this turn.

    @property
    def size(self) -> int:
        return self.log.last_id

    @property
    def only_waits(self) -> bool:
        return self.log.only_waits

    def awaits(self, call: Call) -> bool:
        return False

    async def call_function(self, tool: object, args: dict[str, Any]) -> Any:
        typed = self._functions[tool]
        output = await self.loop.request("call", {"tool": typed.name, "args": args})
        try:
            return typed.result(output)
        except TypeError as misfit:  # Code that caught it might make the call again.
            self.loop.fault = misfit
            raise

    def take(self, turn: AppTurn, catalog: Catalog) -> AgentReply:
        fields: dict[str, Any] = {"request_id": turn.request_id, "tenant": turn.tenant}
        fields |= {"turn": turn.turn, "digest": self._name, "commands": []}
        if self._main is None and turn.turn:
            fields["restored"], self._replays_until = "replay", turn.turn
        try:
            if self._fill_in is not None and not turn.turn:
                fields["intent"] = intent = self._fill_in(turn.event["intent"])
                turn = turn.model_copy(update={"event": turn.event | {"intent": intent}})
            fields["commands"] = self._inside(partial(self._run_turn, turn, catalog))
        except Mismatch as mismatch:
            fields["mismatch"] = str(mismatch)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            fields |= self._failure(error)
        return _reply(fields)

    def close(self) -> None:
        if self.loop.has_work:
            self._inside(self.loop.unwind)
        self.loop.drop_ended_tasks()

    def _inside(self, work: Callable[[], T]) -> T:
        """Runs the work with the agent's loop in place of the process's."""
        guards.forbid_io()
        outer, hooks, profile = (
            asyncio._get_running_loop(),
            sys.get_asyncgen_hooks(),
            sys.getprofile(),
        )
        asyncio._set_running_loop(self.loop)
        sys.set_asyncgen_hooks(None, self.loop.finalize_generator)
        running.turn.agent = self
        if watched := self._functions.unwrapped_code:
            sys.setprofile(guards.watcher(watched))
        try:
            return work()
        finally:
            if watched:
                guards.restore_profile(profile)
            running.turn.agent = None
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)

    def _run_turn(self, turn: AppTurn, catalog: Catalog) -> list[AgentCommand]:
        loop, log, events = self.loop, self.log, [turn.event]
        log.catalog = catalog
        if self._main is None:
            events[:0] = (event for event, _ in turn.earlier or ())
            self._main = self._start(events[0], turn)
        for event in events:
            log.add_results(event)
        main = self._main
        loop.run_ready(main)
        while not (main.done() and (main := self._after_finalizers(main)).done()):
            if (result := log.next_result()) is not None:
                loop.now_ns = log.moment.now_ns
                for _ in loop.deliver([result]):
                    loop.run_ready(main)
            elif not log.ask_again():
                if not log.awaits_anything:
                    raise Error(f"{STUCK}; {_WHY_STUCK}")
                return log.take_commands()
        answer = as_answer(main.result(), catalog.limits.max_result_bytes)
        for write in log.unmatched_writes.values():
            raise Mismatch(f"it returns, and has not asked for {log.describe(write)}")
        if unmade := log.unsent_writes():
            lines = (
                f"It returned without awaiting {call}, which was not made.\n" for call in unmade
            )
            return [Log(text="".join(lines)), Finish(output=answer)]
        return [Finish(output=answer)]

    def _after_finalizers(self, main: asyncio.Task[Any]) -> asyncio.Task[Any]:
        """As `asyncio.run` does, this lets the generators that the function left run their
        `finally` blocks."""

        async def finish(finalizers: list[asyncio.Task[Any]]) -> Any:
            await asyncio.wait(finalizers)
            return main.result()

        if self.loop.finalizers and (left := [t for t in self.loop.finalizers if not t.done()]):
            self._main, self.loop.finalizers = self.loop.create_task(finish(left)), []
            self.loop.run_ready(self._main)
            return self._main
        return main

    def _start(self, first: dict[str, Any], turn: AppTurn) -> asyncio.Task[Any]:
        self.begin(first)
        self.log.begin(self.log.catalog, first["now_ns"], turn.calls or ())
        self.loop.now_ns, self.loop.last_task = first["now_ns"], int(first["seed"][:12], 16)
        return self.loop.create_task(self._call(first))

    def _failure(self, error: BaseException) -> dict[str, Any]:
        """Code that fails where the old code went on may be a bad deploy, so its run only waits."""
        log, is_intent = self.log, self._main is None and isinstance(error, BadArguments)
        cause = str(error) if is_intent else failures.summary(error)
        for write in log.unmatched_writes.values():
            return {"mismatch": f"it fails before {log.describe(write)}, with {cause}"}
        if log.turn < self._replays_until:
            return {"mismatch": f"it fails where the run went on, with {cause}"}
        if is_intent:
            return {"fault": Fault.INTENT, "error": cause}
        text = failures.traceback(error)
        return {"fault": Fault.ERROR, "error": cause, "commands": [Log(text=text)] if text else []}
