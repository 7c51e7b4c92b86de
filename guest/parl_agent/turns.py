"""A run of the agent, one turn at a time: an event in, commands out."""

import asyncio
import json
import sys
from array import array
from typing import Any

from parl_agent import failures, running, system, wire
from parl_agent.entry import Entry
from parl_agent.errors import Error
from parl_agent.loop import STUCK, Loop

# Freed when memory runs out, to leave room for the error report. Its pages are never written.
_RESERVE_BYTES = 1 << 20


class Run(running.Agent):
    """The state of one run. It is created at build time, so each instance starts with a copy."""

    def __init__(self, entry: Entry, outbox: wire.Outbox, registers: "array[int]") -> None:
        super().__init__(Loop(outbox))
        self._entry = entry
        self._outbox = outbox
        self._registers = registers
        self._main: asyncio.Task[Any] | None = None
        self._reserve: bytes | None = bytes(_RESERVE_BYTES)

    def step(self, event: str) -> str:
        if not event:
            return self._trap_report()
        running.turn.agent = self
        try:
            return self._outbox.reply(self._turn(json.loads(event)))
        except BaseException as error:
            self._reserve = None
            return self._failed(error)
        finally:
            running.turn.agent = None

    def _turn(self, event: dict[str, Any]) -> list[str] | None:
        """Runs one turn. Returns the command that ends the run, or None if the run goes on."""
        loop = self.loop
        loop.now_ns = event["now_ns"]
        system.begin_turn(self._registers, loop.now_ns, event["seed"], first=self._main is None)
        if self._main is None:
            self.begin(event)
            if self._entry.is_tool:
                asyncio._set_running_loop(None)
                return _finish(self._entry.function(**event["intent"]))
            asyncio._set_running_loop(loop)
            self._main = loop.create_task(self._guarded(event["intent"]))
        loop.run_ready(self._main)
        for _ in loop.deliver(event.get("results") or []):
            loop.run_ready(self._main)
        if self._main.done():
            return _finish(self._main.result())
        if not loop.expects_results:
            raise Error(STUCK)
        return None

    async def _guarded(self, intent: Any) -> Any:
        try:
            return await self._entry.function(intent)
        except MemoryError:
            self._reserve = None  # asyncio needs memory to pass the exception on.
            raise

    def _failed(self, error: BaseException) -> str:
        try:
            command, traceback = failures.report(error)
            return self._outbox.reply([command], traceback)
        except MemoryError:
            self._outbox.printed.clear()
            return self._outbox.reply([failures.fail("MemoryError", "memory")])

    def _trap_report(self) -> str:
        """The reply after a trap: what was printed, and the stack. The host knows most causes."""
        try:
            bytes(_RESERVE_BYTES // 4)
            ending = []
        except MemoryError:
            self._reserve = None
            ending = [failures.fail("MemoryError", "memory")]
        return self._outbox.reply(ending, failures.format_stack(sys._getframe()))


def _finish(output: object) -> list[str]:
    try:
        return [wire.command("finish", {"output": output})]
    except (TypeError, ValueError) as error:
        raise Error(f"the output is not JSON: {error}") from None
