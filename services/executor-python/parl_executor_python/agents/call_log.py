"""Matches what an agent asks for with its run's log, by tool and arguments and not by position.

The n-th request for a call takes the n-th logged call that is like it, and is new if there is none.
Of the results that the agent awaits, the one that was logged first is given first. So unchanged
code sees just what it saw before. Changed code sees the same on each replay, however the log has
grown since, because what it adds to the log comes after all that it matched.

Three rules keep changed code on the path that the run took:

- A read that the code has added takes no time: the older results wait for it.
- A timer with a new length, such as one with jitter, is the timer that was set at that point.
- A call that the old code gave up on, and the new code still awaits, is asked for again.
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
from parl_schemas.built_ins import PLAN, RECEIVE, SLEEP
from parl_schemas.catalog import Catalog
from parl_schemas.errors import explain
from parl_schemas.masking import masked_args
from parl_schemas.plan_text import as_json
from parl_schemas.shapes import Shape, as_received
from parl_schemas.values import canonical_digest

_SHOWN_CHARS = 80
_commands: TypeAdapter[Any] = TypeAdapter(AgentCommand)


_Key = tuple[str, str]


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
    key: _Key | None = None  # If it was looked for in the log.

    @property
    def is_wait(self) -> bool:
        return type(self.command) in (Sleep, Receive)


class CallLog:
    def __init__(self) -> None:
        self.moment = Moment(0, 0)
        self.turn = 0  # Of the latest result that the agent has been given.
        self.last_id = 0
        self.unmatched_writes: OrderedDict[int, LoggedCall] = OrderedDict()
        self.details: dict[int, Any] = {}  # Of the results just given, by the loop's number.
        self._unmatched: dict[_Key, OrderedDict[int, LoggedCall]] = {}
        self._timers: dict[int, deque[LoggedCall]] = {}  # Logged ones, by the turn that set them.
        self._unmatched_timers: set[int] = set()
        self._timer_ends: deque[tuple[int, int]] = deque()  # Their results: position, id.
        self._results: dict[int, _Result] = {}
        self._position = 0
        self._latest_turn = 0
        self._ready: list[tuple[int, int]] = []  # A heap of awaited results: position, id.
        self._awaited: dict[int, _Request] = {}  # By id.
        self._by_handle: dict[int, _Request] = {}
        self._unsent: dict[int, _Request] = {}
        self._cancelled: dict[int, None] = {}
        # Of the awaited requests, by id:
        self._added_reads: dict[int, _Request] = {}
        self._new_timers: dict[int, _Request] = {}  # Unsent, as they may yet prove to be logged.
        self._given_up: dict[int, _Request] = {}
        self._given_up_checked = -1  # The turn for which they were last looked up again.

    def begin(self, catalog: Catalog, now_ns: int, logged: Iterable[LoggedCall]) -> None:
        self.catalog = self._catalog_of_keys = catalog
        self.moment = Moment(now_ns, 0)
        for call in sorted(logged, key=lambda call: call.id):
            key = self._key(call.tool, call.args)
            self._unmatched.setdefault(key, OrderedDict())[call.id] = call
            if call.tool == SLEEP and not call.cancelled:
                self._timers.setdefault(call.turn, deque()).append(call)
                self._unmatched_timers.add(call.id)
            self.last_id = call.id
            if call.write:
                self.unmatched_writes[call.id] = call

    def _key(self, tool: str, args: dict[str, Any]) -> _Key:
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
        is_undecided = request.command.id in self._new_timers
        self._stop_awaiting(request)
        if is_undecided:
            del self._unsent[request.command.id]
            return
        result = self._results.get(request.command.id)
        if type(request.command) is Receive and result and result.fields.get("error") is None:
            self._put_back(request)
            return
        has_ended = self._results.pop(request.command.id, None) is not None
        if not (has_ended or (request.logged and request.logged.cancelled)):
            self._cancelled[request.command.id] = None

    def _put_back(self, request: _Request) -> None:
        """A message can reach a wait whose time-out an added read holds back. The message has left
        the run's mailbox, so it is kept here for the next `receive`."""
        id, (tool, args) = request.command.id, as_step(request.command)
        alike = self._unmatched.setdefault(self._key(tool, args), OrderedDict())
        alike[id] = LoggedCall(id=id, step=0, turn=request.sent_in, tool=tool, args=args)
        alike.move_to_end(id, last=False)

    def _match(self, request: _Request) -> None:
        tool, args = as_step(request.command)
        request.key = self._key(tool, args) if self._unmatched else None
        is_undecided = tool == SLEEP and self._may_be_another_timer(request)
        if request.key and not is_undecided and (logged := self._take_logged(request)):
            self._pair(request, logged)
            return
        id = request.command.id = self.last_id = self.last_id + 1
        request.logged, request.is_write = None, self._is_write(tool)
        request.sent_in, self._unsent[id], self._awaited[id] = self._latest_turn, request, request
        if is_undecided:
            self._new_timers[id] = request
        elif request.made.turn < request.sent_in and _is_open_read(request):
            self._added_reads[id] = request

    def _may_be_another_timer(self, request: _Request) -> bool:
        """A timer that was set at this point comes before one of the same length set later."""
        if request.key is None or not self._timers.get(request.made.turn):
            return False
        alike = self._alike_timer(request)
        return alike is None or alike.turn > request.made.turn

    def _alike_timer(self, request: _Request) -> LoggedCall | None:
        """The logged timer of the same length that `_take_logged` would give."""
        alike = self._unmatched.get(request.key) if request.key else None
        since = request.made.fresh_from
        return (
            next((call for call in alike.values() if call.turn >= since), None) if alike else None
        )

    def _pair(self, request: _Request, logged: LoggedCall) -> None:
        id = request.command.id = logged.id
        request.logged, request.is_write, request.sent_in = logged, bool(logged.write), logged.turn
        self._awaited[id] = request
        self.unmatched_writes.pop(id, None)
        if id in self._results:
            heappush(self._ready, (self._results[id].position, id))
        elif logged.cancelled:
            self._given_up[id] = request
        if request.made.turn < request.sent_in and _is_open_read(request):
            self._added_reads[id] = request

    def _stop_awaiting(self, request: _Request) -> None:
        del self._awaited[id := request.command.id]
        for some in (self._added_reads, self._new_timers, self._given_up):
            if some:
                some.pop(id, None)

    def _take_logged(self, request: _Request) -> LoggedCall | None:
        """Skips the reads and sleeps that the code has dropped and gone past. Otherwise a later
        read like one of them would get its old result."""
        key = request.key
        assert key is not None
        since = (request.made if type(request.command) is Sleep else self.moment).fresh_from
        while (alike := self._unmatched.get(key)) is not None:
            call = self._take(key, next(iter(alike)))
            if call.write or call.tool == RECEIVE or call.turn >= since:
                return call
        return None

    def _take(self, key: _Key, id: int) -> LoggedCall:
        call = self._unmatched[key].pop(id)
        self._unmatched_timers.discard(id)
        if not self._unmatched[key]:
            del self._unmatched[key]
        return call

    def _is_write(self, tool: str) -> bool:
        try:
            return self.catalog.tools[tool].must_not_repeat
        except KeyError:
            return True

    # What the instance calls

    @property
    def awaits_anything(self) -> bool:
        return bool(self._awaited)

    @property
    def only_waits(self) -> bool:
        return all(request.is_wait for request in self._awaited.values())

    def handle_of(self, id: int) -> int | None:
        """The loop's number for the awaited request that has this number in the log."""
        return self._awaited[id].handle if id in self._awaited else None

    def add_results(self, event: dict[str, Any]) -> None:
        self._latest_turn = event["turn"]
        for fields in event.get("results", ()):
            self._position += 1
            id = fields["id"]
            self._results[id] = _Result(self._position, event["turn"], event["now_ns"], fields)
            if id in self._awaited:
                heappush(self._ready, (self._position, id))
            elif id in self._unmatched_timers:
                self._timer_ends.append((self._position, id))

    def next_result(self) -> dict[str, Any] | None:
        """The earliest result that the agent awaits, as the loop takes it. It moves `moment`."""
        if self._new_timers and not self._added_reads and self._must_pair_timers():
            self._pair_timers()
        if (id := self._earliest()) is None:
            return None
        if self._given_up and self._results[id].turn != self._given_up_checked:
            self._pair_again(self._results[id].turn)
            return self.next_result()
        turn, added = self._results[id].turn, self._added_reads
        if goes_first := bool(added) and any(turn <= read.sent_in for read in added.values()):
            first = (*added, *self._time_outs_of_added_reads())
            ended = [(self._results[one].position, one) for one in first if one in self._results]
            if not ended:
                return None
            id = min(ended)[1]
        request, result = self._awaited[id], self._results.pop(id)
        self._stop_awaiting(request)
        del self._by_handle[request.handle]
        self.turn = max(self.turn, result.turn)
        if self.unmatched_writes and self._was_put_before_a_write(request):
            self.moment = request.made  # The write must see its old time.
        elif request.is_write or request.is_wait:
            self.moment = Moment(result.now_ns, result.turn, result.turn)
        else:
            turn = request.made.turn if goes_first else result.turn
            self.moment = Moment(result.now_ns, self.moment.fresh_from, turn)
        if "details" in result.fields:
            self.details[request.handle] = result.fields["details"]
        output = result.fields.get("output")
        if type(output) in (dict, list):  # Embedded, the run holds the very same object.
            output = from_json(to_json(output))
        return {"id": request.handle, "output": output, "error": result.fields.get("error")}

    def _time_outs_of_added_reads(self) -> list[int]:
        """The timers that were set with those reads, and so still race them."""
        sent = {(read.made, read.sent_in) for read in self._added_reads.values()}
        for request in list(self._new_timers.values()):
            if (alike := self._alike_timer(request)) and (request.made, alike.turn) in sent:
                self._pair_timer(request, self._take(self._key(SLEEP, alike.args), alike.id))
        timers = (one for one in self._awaited.values() if type(one.command) is Sleep)
        return [timer.command.id for timer in timers if (timer.made, timer.sent_in) in sent]

    def _earliest(self) -> int | None:
        while self._ready and self._ready[0][1] not in self._awaited:
            heappop(self._ready)
        return self._ready[0][1] if self._ready else None

    def _must_pair_timers(self) -> bool:
        """As late as it can be, so that the timers that kept their length have taken theirs."""
        ends = self._timer_ends
        while ends and ends[0][1] not in self._unmatched_timers:
            ends.popleft()
        return self._earliest() is None or (bool(ends) and ends[0] < self._ready[0])

    def _pair_timers(self) -> None:
        for request in list(self._new_timers.values()):
            if timer := self._take_timer(request.made.turn) or self._take_logged(request):
                self._pair_timer(request, timer)
        self._new_timers.clear()

    def _pair_timer(self, request: _Request, timer: LoggedCall) -> None:
        self._stop_awaiting(request)
        del self._unsent[request.command.id]
        self._pair(request, timer)

    def _take_timer(self, turn: int) -> LoggedCall | None:
        while self._timers[turn]:
            timer = self._timers[turn].popleft()
            if timer.id in self._unmatched_timers:
                return self._take(self._key(SLEEP, timer.args), timer.id)
        return None

    def _pair_again(self, turn: int) -> None:
        """Does on a later replay what `ask_again` did, at the same point."""
        self._given_up_checked = turn
        for request in list(self._given_up.values()):
            while request.command.id in self._given_up and request.key in self._unmatched:
                again = next(iter(self._unmatched[request.key].values()))
                if request.is_write or again.turn >= turn:
                    break
                self._stop_awaiting(request)
                self._pair(request, self._take(request.key, again.id))

    def _was_put_before_a_write(self, request: _Request) -> bool:
        """New code has added it, if it went out later than the code asks for it. Any other call
        may be of another chain than the write, and must give that chain the time that it had."""
        is_added = not request.is_write and request.sent_in > request.made.turn
        return is_added and next(iter(self.unmatched_writes)) < request.command.id

    def ask_again(self) -> bool:
        """If no read is out that could yet make the code give up as the old code did."""
        if not self._given_up or any(map(_is_open_read, self._awaited.values())):
            return False
        for request in list(self._given_up.values()):
            if request.logged is not None and request.is_write:
                raise Mismatch(f"it waits for {self.describe(request.logged)}, which was given up")
            self._stop_awaiting(request)
            self._match(request)
        return True

    def unsent_writes(self) -> list[str]:
        requests = (r for id, r in self._unsent.items() if r.is_write and id in self._awaited)
        return [self.text(*as_step(request.command)) for request in requests]

    def take_commands(self) -> list[AgentCommand]:
        """The new requests and cancellations. While a logged write is unmatched, no new write goes
        out: it waits for the reads, after which the code may yet ask for the logged one."""
        held: dict[int, _Request] = {}
        if self.unmatched_writes:
            held = {i: r for i, r in self._unsent.items() if r.is_write and i in self._awaited}
        if held and not any(map(_is_open_read, self._awaited.values())):
            raise Mismatch(self._difference(next(iter(held.values())).command))
        held |= self._new_timers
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
