"""The calls that a program has asked for, and their results, for all of its executions to share.

An ordered call is known by its place among the ordered calls. A read is known by its request, by
how many ordered calls came before it, and by how many reads just like it came since the last one.
So a result is never used on the other side of a write.
"""

from dataclasses import dataclass
from typing import Any

from parl_agent import wire
from parl_agent.programs.tools import Spec


@dataclass(slots=True)
class Call:
    spec: Spec
    request: str
    line: int
    id: int = 0  # Until it is sent.
    has_ended: bool = False
    output: str = ""  # As JSON, since each execution may change its own copy.
    error: str | None = None
    ended_at_ns: int = 0


class CallTable:
    def __init__(self, outbox: wire.Outbox) -> None:
        self.ordered: list[Call] = []
        self.reads: dict[tuple[int, str, int], Call] = {}
        self.open: dict[int, Call] = {}
        self.last_id = 0
        self.params = "{}"  # As JSON, like a result.
        self._outbox = outbox
        self._checked: set[str] = set()

    def send(self, call: Call) -> None:
        if call.spec.kind == "ordered":
            for id in self.open:  # Reads that turned out not to be needed.
                self._outbox.cancel(id)
            self.open.clear()
            self.ordered.append(call)
        call.id = self._add(call.request, call.line)
        self.open[call.id] = call

    def check(self, spec: Spec, args: dict[str, Any], line: int) -> None:
        """Has the host hold these arguments against the tool's schema, before the next write."""
        if spec.op == "call" and args:
            request = wire.command("check", {"tool": spec.name, "args": args})
            if request not in self._checked:
                self._checked.add(request)
                self._add(request, line)

    def _add(self, request: str, line: int) -> int:
        id = self.last_id = self.last_id + 1
        self._outbox.add(id, f'{request[:-1]},"id":{id},"line":{line}}}')
        return id

    def deliver(self, results: list[dict[str, Any]]) -> None:
        for result in results:
            if (call := self.open.pop(result["id"], None)) is not None:
                call.output, call.error = wire.dump(result.get("output")), result.get("error")
                call.has_ended, call.ended_at_ns = True, result["ended_ns"]
