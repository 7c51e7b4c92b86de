"""The simulated tools. What a call does follows from its arguments, so a plan has one answer."""

import json
from typing import NamedTuple
from zlib import crc32

from parl_schemas.catalog import AppEntry, Catalogs, FleetEntry
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolProfile, ToolSpec

RETRIES = 2
LEASE_MS = 600
SILENCE_MS = 1000


def _tool(name, keyed=False, idempotent=False, **profile):
    names = ("args", "output") if name.startswith("un") else ("tag", "x", "y", "item")
    return ToolSpec(
        name=name,
        keyed=keyed,
        parameters={"type": "object", "properties": {name: {} for name in names}},
        profile=ToolProfile(idempotent=idempotent, retries=RETRIES, backoff_ms=40, **profile),
    )


TOOLS = {
    tool.name: tool
    for tool in (
        _tool("read", idempotent=True),
        _tool("send"),
        _tool("charge", keyed=True),
        _tool("eager_send", eager=True),
        _tool("eager_charge", keyed=True, eager=True),
        _tool("gated_send", approval=True),
        _tool("gated_book", keyed=True, approval=True, eager=True, undo="unhold"),
        _tool("book", undo="unbook"),
        _tool("hold", keyed=True, eager=True, undo="unhold"),
        _tool("unbook"),
        _tool("unhold", keyed=True),
    )
}
UNDOS = ("unbook", "unhold")
WRITES = tuple(name for name in TOOLS if name != "read" and name not in UNDOS)

CATALOGS = Catalogs()


def _version(business_timeout_ms):
    limits = Limits(
        business_timeout_ms=business_timeout_ms,
        approval_timeout_ms=30_000,
        unserved_timeout_ms=3000,
        plan_silence_ms=SILENCE_MS,
    )
    for entry in (AppEntry(app="simulated", tools=list(TOOLS.values())), FleetEntry(limits=limits)):
        CATALOGS.add(entry.name, entry)
    return CATALOGS.latest


PATIENT, HURRIED = _version(300_000), _version(150)

_canonical = json.JSONEncoder(sort_keys=True).encode


def name_of(tool, args):
    """A logical call. Each step has a tag of its own, so no plan asks for one twice."""
    return f"{tool}{_canonical(args)}"


class Fate(NamedTuple):
    stumbles: int  # This many attempts fail first, with nothing applied.
    end: str  # "ok", "permanent", or "unsendable": applied, with a result that can't be carried.
    decision: str  # What a person says, if the tool is gated: "approve", "deny" or "ignore".
    output: dict


_STUMBLES = (0,) * 24 + (1, 1, 1, 1, 2, 2, RETRIES + 1)
_ENDS = ("ok",) * 34 + ("permanent", "permanent", "unsendable")
_DECISIONS = ("approve",) * 9 + ("deny", "ignore")


def fate(name):
    # The tables' lengths share no factor, so the parts of a fate are independent.
    roll = crc32(name.encode())
    output = {"v": roll % 10, "id": roll, "items": list(range((roll >> 8) % 4))}
    return Fate(_STUMBLES[roll % 31], _ENDS[roll % 37], _DECISIONS[roll % 11], output)


def decision_on(tool, calls):
    """`calls` are the arguments of all of a step's calls."""
    return fate(name_of(tool, calls[0])).decision if TOOLS[tool].profile.approval else "approve"
