"""Matches what an agent asks for with its run's log, by tool and arguments and not by position.

The n-th request for a call takes the n-th logged call that is like it, and is new if there is none.
Of the results that the agent awaits, the one that was logged first is given first. So unchanged
code sees just what it saw before. Changed code sees the same on each replay, however the log has
grown since, because what it adds to the log comes after all that it matched.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from parl_executor_python.agents.values import as_arguments
from parl_schemas.abi import AgentCommand, AgentRequest, CancelCall, Receive, Sleep, as_step
from parl_schemas.agents import LoggedCall
from parl_schemas.built_ins import PLAN, RECEIVE
from parl_schemas.catalog import Catalog
from parl_schemas.errors import explain
from parl_schemas.masking import masked_args
from parl_schemas.plan_text import as_json
from parl_schemas.shapes import Shape, as_received
from parl_schemas.values import canonical_digest

_SHOWN_CHARS = 80
_commands: TypeAdapter[Any] = TypeAdapter(AgentCommand)


class Mismatch(Exception):
    """The code does not fit the log. The message says how, and begins with "it"."""


class Moment(NamedTuple):
    """How far through the log the agent's code is."""

    now_ns: int
    fresh_from: int  # The turn that ended its last write or wait. An earlier read is out of date.
    turn: int = 0  # Of the result that woke it.


class _Result(NamedTuple):
    position: int
    turn: int
    now_ns: int
    fields: dict[str, Any]


@dataclass(slots=True)
class _Request:
    handle: int  # The loop's number for it. `command.id` is the log's.
    command: AgentRequest
    is_write: bool
    made: Moment
    logged: LoggedCall | None = None
    sent_in: int = 0  # The turn whose reply has it.

    @property
    def is_wait(self) -> bool:
        return type(self.command) in (Sleep, Receive)


class CallLog:
    def __init__(self) -> None:
        self.moment = Moment(0, 0)
        self.turn = 0  # Of the latest result that the agent has been given.
        self.last_id = 0
        self.unmatched_writes: OrderedDict[int, LoggedCall] = OrderedDict()
        self._unmatched: dict[tuple[str, str], deque[LoggedCall]] = {}
        self._results: dict[int, _Result] = {}
        self._position = 0
        self._latest_turn = 0
        self._ready: list[tuple[int, int]] = []  # A heap of awaited results: position, id.
        self._awaited: dict[int, _Request] = {}  # By id.
        self._by_handle: dict[int, _Request] = {}
        self._unsent: dict[int, _Request] = {}
        self._cancelled: dict[int, None] = {}

    def begin(self, catalog: Catalog, now_ns: int, logged: Iterable[LoggedCall]) -> None:
        self.catalog = self._catalog_of_keys = catalog
        self.moment = Moment(now_ns, 0)
        for call in sorted(logged, key=lambda call: call.id):
            self._unmatched.setdefault(self._key(call.tool, call.args), deque()).append(call)
            self.last_id = call.id
            if call.write:
                self.unmatched_writes[call.id] = call

    def _key(self, tool: str, args: dict[str, Any]) -> tuple[str, str]:
        if tool == PLAN:  # The machine fills its tools in.
            args = {name: value for name, value in args.items() if name != "tools"}
        spec = self._catalog_of_keys.tools.get(tool)
        return tool, canonical_digest(
            as_received(args, Shape.of(spec.parameters if spec else None))
        )

    # What the loop calls

    def request(self, id: int, op: str, fields: Mapping[str, Any]) -> None:
        values = as_arguments(fields, self.catalog.limits.max_result_bytes)
        try:
            command = _commands.validate_python({"op": op, "id": 0, **values})
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        self._by_handle[id] = request = _Request(id, command, False, self.moment)
        self._match(request)

    def cancel(self, id: int) -> None:
        request = self._by_handle.pop(id)
        del self._awaited[request.command.id]
        has_ended = self._results.pop(request.command.id, None) is not None
        if not (has_ended or (request.logged and request.logged.cancelled)):
            self._cancelled[request.command.id] = None

    def _match(self, request: _Request) -> None:
        tool, args = as_step(request.command)
        request.logged = logged = self._take_logged(tool, args) if self._unmatched else None
        if logged is None:
            id = self.last_id = self.last_id + 1
            request.is_write, self._unsent[id] = self._is_write(tool), request
        else:
            id, request.is_write, request.sent_in = logged.id, bool(logged.write), logged.turn
            self.unmatched_writes.pop(id, None)
            if id in self._results:
                heappush(self._ready, (self._results[id].position, id))
        request.command.id, self._awaited[id] = id, request

    def _take_logged(self, tool: str, args: dict[str, Any]) -> LoggedCall | None:
        """Skips the reads and sleeps that the code has dropped and gone past. Otherwise a later
        read like one of them would get its old result."""
        key = self._key(tool, args)
        while (alike := self._unmatched.get(key)) is not None:
            call = alike.popleft()
            if not alike:
                del self._unmatched[key]
            if call.write or call.tool == RECEIVE or call.turn >= self.moment.fresh_from:
                return call
        return None

    def _is_write(self, tool: str) -> bool:
        try:
            return self.catalog.tools[tool].profile.ledgered
        except KeyError:
            return True

    # What the instance calls

    @property
    def awaits_anything(self) -> bool:
        return bool(self._awaited)

    @property
    def only_waits(self) -> bool:
        return all(request.is_wait for request in self._awaited.values())

    def add_results(self, event: dict[str, Any]) -> None:
        self._latest_turn = event["turn"]
        for fields in event.get("results", ()):
            self._position += 1
            id = fields["id"]
            self._results[id] = _Result(self._position, event["turn"], event["now_ns"], fields)
            if id in self._awaited:
                heappush(self._ready, (self._position, id))

    def next_result(self) -> dict[str, Any] | None:
        """The earliest result that the agent awaits, as the loop takes it. It moves `moment`."""
        while self._ready:
            id = heappop(self._ready)[1]
            if (request := self._awaited.pop(id, None)) is None:
                continue
            del self._by_handle[request.handle]
            result = self._results.pop(id)
            self.turn = max(self.turn, result.turn)
            if self.unmatched_writes and self._was_put_before_a_write(request):
                self.moment = request.made  # The write must see its old time.
            elif request.is_write or request.is_wait:
                self.moment = Moment(result.now_ns, result.turn, result.turn)
            else:
                self.moment = Moment(result.now_ns, self.moment.fresh_from, result.turn)
            output = result.fields.get("output")
            if type(output) in (dict, list):  # Embedded, the run holds the very same object.
                output = from_json(to_json(output))
            return {"id": request.handle, "output": output, "error": result.fields.get("error")}
        return None

    def _was_put_before_a_write(self, request: _Request) -> bool:
        """New code has added it, if it went out later than the code asks for it. Any other call
        may be of another chain than the write, and must give that chain the time that it had."""
        is_added = not request.is_write and request.sent_in > request.made.turn
        return is_added and next(iter(self.unmatched_writes)) < request.command.id

    def ask_again(self) -> bool:
        """If the code awaits only calls that the old code gave up on, asks for them anew."""
        requests = self._awaited.values()
        if not requests or not all(each.logged and each.logged.cancelled for each in requests):
            return False
        for request in list(requests):
            if request.logged is not None and request.is_write:
                raise Mismatch(f"it waits for {self.describe(request.logged)}, which was given up")
            del self._awaited[request.command.id]
            self._match(request)
        return True

    def take_commands(self) -> list[AgentCommand]:
        """The new requests and cancellations. While a logged write is unmatched, no new write goes
        out: it waits for the reads, after which the code may yet ask for the logged one."""
        held: dict[int, _Request] = {}
        if self.unmatched_writes:
            held = {i: r for i, r in self._unsent.items() if r.is_write and i in self._awaited}
        if held and not any(map(_is_open_read, self._awaited.values())):
            raise Mismatch(self._difference(next(iter(held.values())).command))
        commands: list[AgentCommand] = [CancelCall(id=id) for id in self._cancelled]
        for id, request in self._unsent.items():
            if id not in held:
                request.sent_in = self._latest_turn
                commands.append(request.command)
        self._unsent, self._cancelled = held, {}
        return commands

    def _difference(self, command: AgentRequest) -> str:
        tool, args = as_step(command)
        writes = self.unmatched_writes.values()
        logged = next((call for call in writes if call.tool == tool), next(iter(writes)))
        return f"it asks for {self.text(tool, args)}, and not for {self.describe(logged)}"

    def describe(self, call: LoggedCall) -> str:
        return f"step {call.step}, {self.text(call.tool, call.args)}"

    def text(self, tool: str, args: dict[str, Any]) -> str:
        """A long value is left out whole, since half of a secret could not be masked."""
        spec = self.catalog.tools.get(tool)
        secret = spec.secret if spec else ["intent"]  # Only a child run knows what is secret there.
        values = ((name, as_json(value)) for name, value in masked_args(args, secret).items())
        shown = (f"{name}={text if len(text) <= _SHOWN_CHARS else '...'}" for name, text in values)
        return f"{tool}({', '.join(shown)})"


def _is_open_read(request: _Request) -> bool:
    was_given_up = request.logged is not None and request.logged.cancelled
    return not (request.is_write or request.is_wait or was_given_up)
