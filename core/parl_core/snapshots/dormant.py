"""The snapshot of a run that only waits: compressed, behind a header that says enough for a host
to keep the run, and to time it, without decoding it."""

import zlib
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

from parl_core.machine import Run
from parl_core.machine.state import Phase

PREFIX = b"\x01"  # The format's version. Any other snapshot begins with a brace.

_HEADER = Struct("<cqqB?I")  # The prefix, the fields of `Header`, and the length of the last.
HEADER_BYTES = _HEADER.size
"""A snapshot that is cut to this length still has its header, but for the catalog."""
_LEVEL = 4
# Text that most snapshots have, which halves a small one. It is part of the format: a snapshot
# can be read only with the very bytes that it was written with.
_COMMON_TEXT = (
    b'"question":"","brief":{"parent":{"thread":"","context":{"params":{"traceparent":"00-'
    b'"model_calls":1,"prompt_tokens":,"completion_tokens":,"error":"FAILED","SKIPPED","UNKNOWN"'
    b'"agent":{"name":"","version":"","intent":{"digests":["message","receive","sleep","ask_user"'
    b'"waits_for":"answer","ledgered":true,"offset":,"dependents":[,"open_sources":1,"kind":"'
    b'{"v":1,"run":{"request_id":"","tenant":"default","created_at":17,"now":17,"offset":'
    b',"phase":"running","catalog":"","rules":2,"fingerprint":"","plan":["1. \\n2. \\n3. finish($'
    b')"],"end":{"line":3,"value":["ref",2,[]]},"steps":{"1":{"plan":{"id":1,"number":1,"line":1,'
    b'"tool":"","args":{"":["lit",""]}},"planned_at":17,"status":"SUCCESS","calls":["1"],'
    b'"ended_at":17},"2":{"plan":{"id":2,"number":2,"line":2,"tool":"","args":{"":["list",["ref",1'
    b',[]]]}},"planned_at":17,"depth":2,"status":"WAITING","sources":[1],"calls":["2"],'
    b'"open_calls":1}},"size":2,"open_steps":1,"waiting":{"2":2},"calls":{"1":{"id":"1","tool":"'
    b'","args":{"},"number":1,"step":1,"status":"SUCCESS","attempt":1,"dispatched_at":17'
    b',"output":,"started_at":17,"ended_at":17,"ledgered":false,"size":1},"2":{"id":"2","tool":"'
    b'},"number":2,"step":2}},"deadline":17,"paused_at":17,"timers":[[17,"approval","2"]],'
    b'"wake_at":17,"spent_bytes":,"result_bytes":,"journal":[[0,"NOT_STARTED",1,"",0,null],'
    b'[0,"NOT_STARTED",2,"",0,null],[0,"RUNNING",1,"",1,null],[,"SUCCESS",1,"",1,null],['
    b',"WAITING",2,"",0,{"args":{"},"args_hash":""}]]}}'
)


class Activity(IntEnum):
    """What a live run is doing, as the gauges count it. The values are stored."""

    WORKING = 0
    AWAITING_PERSON = 1
    PARKED = 2  # On a sleep, a message or a child run.


class Header(NamedTuple):
    offset: int
    timer_at: int
    activity: int
    has_watchers: bool
    catalog: bytes


def activity_of(run: Run) -> Activity:
    if run.graph.awaiting_approval or run.calls.awaiting_person:
        return Activity.AWAITING_PERSON
    is_parked = run.calls.running and not run.calls.with_executors
    return Activity.PARKED if is_parked else Activity.WORKING


def is_idle(run: Run) -> bool:
    """Whether the run waits, with no work out with an executor, a planner or its host."""
    return (
        not run.calls.with_executors
        and run.phase in (Phase.RUNNING, Phase.CLOSING)
        and run.deadlines.host_timer_at is not None
        and not (run.agent is not None and run.agent.is_taking_turn)
        and activity_of(run) is not Activity.WORKING
    )


def compress(run: Run, snapshot: bytes) -> bytes:
    catalog, has_watchers = run.catalog.encode(), bool(run.events.event_channels)
    fields = (run.offset, run.deadlines.host_timer_at, activity_of(run), has_watchers)
    packer = zlib.compressobj(_LEVEL, zdict=_COMMON_TEXT + catalog)
    header = _HEADER.pack(PREFIX, *fields, len(catalog))
    return b"".join((header, catalog, packer.compress(snapshot), packer.flush()))


def read_header(data: bytes) -> Header:
    _, offset, timer_at, activity, has_watchers, length = _HEADER.unpack_from(data)
    catalog = data[HEADER_BYTES : HEADER_BYTES + length]
    # A restore does this for every run, and `Header(...)` would take twice as long.
    return tuple.__new__(Header, (offset, timer_at, activity, has_watchers, catalog))


def decompress(data: bytes) -> bytes:
    catalog = read_header(data).catalog
    unpacker = zlib.decompressobj(zdict=_COMMON_TEXT + catalog)
    return unpacker.decompress(data[HEADER_BYTES + len(catalog) :])
