"""The simulated tools. What a call does follows from its arguments, so a plan has one answer."""

import json
from typing import NamedTuple
from zlib import crc32

from parl_schemas.agents import AgentVersion
from parl_schemas.catalog import RULES, AppEntry, Catalogs, FleetEntry
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolProfile, ToolSpec

APP, AGENT = "simulated", "follow"
RETRIES = 2
LEASE_MS = 600
SILENCE_MS = 1000
UNSERVED_MS = 1000
LANDS_MS = 500  # The longest that a request is on its way.
SETTLED_MS = 12_000  # No executor is frozen for this long.


def _tool(name, keyed=False, idempotent=False, verified=False, **profile):
    if verified:
        profile |= {"timeout_ms": SETTLED_MS, "verify_after_ms": LANDS_MS}
    names = ("args", "output") if name.startswith("un") else ("tag", "x", "y", "item")
    return ToolSpec(
        name=name,
        keyed=keyed,
        verifier=f"{name}.verify" if verified else None,
        parameters={"type": "object", "properties": {name: {} for name in names}},
        profile=ToolProfile(idempotent=idempotent, retries=RETRIES, backoff_ms=40, **profile),
    )


TOOLS = {
    tool.name: tool
    for tool in (
        _tool("read", idempotent=True),
        _tool("mirrored", idempotent=True, fallback="mirror"),
        _tool("mirror", idempotent=True),
        _tool("guess", idempotent=True, speculative=True, fallback="second_guess"),
        _tool("second_guess", idempotent=True),
        _tool("extra", idempotent=True, critical=False),
        _tool("extra_guess", idempotent=True, critical=False, speculative=True),
        _tool("send"),
        _tool("charge", keyed=True),
        _tool("eager_send", eager=True),
        _tool("eager_charge", keyed=True, eager=True),
        _tool("gated_send", approval=True),
        _tool("gated_book", keyed=True, approval=True, eager=True, undo="unhold"),
        _tool("book", undo="unbook"),
        _tool("hold", keyed=True, eager=True, undo="unhold"),
        _tool("extra_send", critical=False),
        _tool("extra_hold", keyed=True, eager=True, critical=False, undo="unhold"),
        _tool("pay", keyed=True, fallback="pay_by_card"),
        _tool("pay_by_card", fallback="pay_by_post"),
        _tool("pay_by_post", keyed=True),
        _tool("rent", eager=True, undo="unbook", fallback="lease"),
        _tool("lease", keyed=True, eager=True, undo="unlease"),
        _tool("wire", verified=True),
        _tool("reserve", keyed=True, verified=True, eager=True, undo="unhold"),
        _tool("post", on_unknown="wait", undo="unbook"),
        _tool("deposit", verified=True, on_unknown="wait", fallback="deposit_by_post"),
        _tool("deposit_by_post"),
        _tool("unlease", keyed=True, fallback="unlease_by_post"),
        _tool("unlease_by_post"),
        _tool("unbook"),
        _tool("unhold", keyed=True),
    )
}
# By fallback, the tool that it stands in for. No plan names a fallback.
PRIMARIES = {tool.profile.fallback: name for name, tool in TOOLS.items() if tool.profile.fallback}
UNDOS = tuple(name for name in TOOLS if name.startswith("un"))
READS = tuple(name for name in TOOLS if TOOLS[name].profile.idempotent and name not in PRIMARIES)
WRITES = tuple(name for name in TOOLS if name not in (*READS, *UNDOS, *PRIMARIES))
# By verifier, the write that it looks up.
VERIFIED = {tool.verifier: name for name, tool in TOOLS.items() if tool.verifier}
TOOLS |= {name: _tool(name, idempotent=True) for name in VERIFIED}

BATCHED = ("read", "extra", "send", "charge", "hold", "book", "wire")

CATALOGS = Catalogs()  # It has every version.


_ENTRIES = {}


def _version(business_timeout_ms, deadline_ms=None):
    limits = Limits(
        deadline_ms=deadline_ms,
        business_timeout_ms=business_timeout_ms,
        approval_timeout_ms=30_000,
        unserved_timeout_ms=UNSERVED_MS,
        max_repairs=2,
        max_replans=1,
        plan_silence_ms=SILENCE_MS,
    )
    for entry in (
        AppEntry(app=APP, tools=list(TOOLS.values()), agents={AGENT: AgentVersion(app=APP)}),
        FleetEntry(rules=RULES, limits=limits),
    ):
        CATALOGS.add(entry.name, entry)
    _ENTRIES[CATALOGS.latest] = entry
    return CATALOGS.latest


def catalogs_at(version):
    """With this version as the latest, which a run gets when it is admitted."""
    CATALOGS.add(_ENTRIES[version].name, _ENTRIES[version])
    return CATALOGS


PATIENT, HURRIED = _version(300_000), _version(150)
# With a soft deadline, and how long after a run's start its steps may be skipped.
SOFT = {_version(300_000, 500 + ms): ms for ms in (20, 80, 250)}

_canonical = json.JSONEncoder(sort_keys=True).encode


def name_of(tool, args):
    """A logical call. Each step has a tag of its own, so no plan asks for one twice.

    It keeps its name when it goes to a fallback, so an effect by each counts as two.
    """
    while tool in PRIMARIES:
        tool = PRIMARIES[tool]
    return f"{tool}{_canonical(args)}"


class Fate(NamedTuple):
    stumbles: int  # This many attempts fail first, with nothing applied.
    end: str  # "ok", "permanent", or "unsendable": applied, with a result that can't be carried.
    decision: str  # What a person says, if the tool is gated: "approve", "deny" or "ignore".
    output: dict
    spoiled: bool  # Any batch that it is in fails as a whole.
    wait_ms: int | None  # What its stumbles give as `retry_after_ms`.


HOPELESS = 99  # Its fallbacks are down too.
_STUMBLES = (0,) * 23 + (1, 1, 1, 2, 2, RETRIES + 1, RETRIES + 1, HOPELESS)
_ENDS = ("ok",) * 34 + ("permanent", "permanent", "unsendable")
_DECISIONS = ("approve",) * 9 + ("deny", "ignore")
_WAITS = (None, None, 400)


def fate(name):
    # The tables' lengths share no factor, so the parts of a fate are independent.
    roll = crc32(name.encode())
    output = {"v": roll % 10, "id": roll, "items": list(range((roll >> 8) % 4))}
    stumbles, end, decision = _STUMBLES[roll % 31], _ENDS[roll % 37], _DECISIONS[roll % 11]
    return Fate(stumbles, end, decision, output, roll % 7 == 0, _WAITS[roll % 3])


def succeeds(tool, destiny):
    covered = TOOLS[tool].profile.fallback is not None and destiny.stumbles != HOPELESS
    return destiny.end == "ok" and (destiny.stumbles <= RETRIES or covered)


def decision_on(tool, calls):
    """`calls` are the arguments of all of a step's calls."""
    return fate(name_of(tool, calls[0])).decision if TOOLS[tool].profile.approval else "approve"
