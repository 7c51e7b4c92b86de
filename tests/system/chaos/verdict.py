"""Judges a pass from outside: the outcomes that anybody saw, against the effects that happened."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.system.chaos import shop


@dataclass
class Verdict:
    runs: int
    agent_runs: int = 0
    code_runs: int = 0
    writes: int = 0
    lost: list = field(default_factory=list)
    repeated: list = field(default_factory=list)
    two_outcomes: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    unapproved: list = field(default_factory=list)
    unknown: int = 0  # Runs with a write that a fault cut short. They fail, and say so.
    unknown_by_fault: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    stalls: list = field(default_factory=list)  # Seconds from an orchestrator's kill.
    recovery: str = ""  # A table of how long agents took to come back.

    @property
    def problems(self):
        return self.lost + self.repeated + self.two_outcomes + self.unapproved + self.wrong

    @property
    def passed(self):
        return not self.problems

    def __str__(self):
        return (
            f"{self.runs} runs ({self.agent_runs} of them agents', {self.code_runs} in Python), "
            f"{self.writes} writes: {len(self.lost)} lost, "
            f"{len(self.repeated)} repeated, {len(self.two_outcomes)} with two outcomes, "
            f"{len(self.unapproved)} approvals skipped, {len(self.wrong)} wrong, "
            f"{self.unknown} UNKNOWN {dict(self.unknown_by_fault) or ''}; {dict(self.faults)}"
        ) + "".join(f"\n  {problem}" for problem in self.problems[:10])


def judge(directory, orders, seen, approved=()):
    """`seen` lists every outcome, as JSON, that was published or handed to a client."""
    effects = defaultdict(list)
    for line in (directory / shop.EFFECTS).read_text().splitlines():
        tool, order, *key = line.split()
        # The charging system, like a real one, applies a key only once.
        if tool != "charge" or key not in effects[tool, int(order)]:
            effects[tool, int(order)].append(key)
    outcomes = defaultdict(list)
    for outcome in seen:
        outcomes[outcome["request_id"]].append(outcome)

    verdict = Verdict(len(orders), writes=sum(map(len, effects.values())))
    verdict.repeated = [f"repeated: {name}" for name, times in effects.items() if len(times) > 1]
    verdict.unapproved = [
        f"approval skipped: {order}"
        for (tool, order), times in effects.items()
        if tool == "wire" and ["version2"] in times and order not in approved
    ]
    for order in orders:
        found = outcomes[shop.request(order)["request_id"]]
        if not found:
            verdict.lost.append(f"lost: {order}")
            continue
        if any(other != found[0] for other in found):
            verdict.two_outcomes.append(f"two outcomes: {found}")
        verdict.agent_runs += "agent" in found[0]
        verdict.code_runs += "language" in found[0]
        steps = [*found[0]["steps"].values(), *found[0]["superseded"]]
        in_doubt = any(step["status"] == "UNKNOWN" for step in steps)
        verdict.unknown += in_doubt
        if not (in_doubt or _ended_right(order, found[0])) or not _truthful(order, steps, effects):
            verdict.wrong.append(f"wrong: {found[0]}")
    return verdict


def _ended_right(order, outcome):
    if shop.kind(order) == "refused":
        return outcome["status"] == "FAILED" and outcome["steps"]["2"]["status"] == "UNDONE"
    if outcome["status"] != "SUCCESS":
        return False
    if "agent" in outcome and outcome["agent"]["name"] != "fulfil":  # WASM: every step's output.
        return outcome["answer"][-1] == order * 3 + 2
    return outcome["answer"] == (order * 3 + 2 if "language" in outcome else shop.answer(order))


def _truthful(order, steps, effects):
    """A write happened if, and only if, the outcome says so."""
    for tool in ("charge", "reserve", "ship", "refund", "wire"):
        said = {step["status"] for step in steps if step["tool"] == tool}
        if "UNKNOWN" in said:
            continue
        if bool(effects.get((tool, order))) != bool(said & {"SUCCESS", "UNDONE"}):
            return False
        if tool == "reserve" and bool(effects.get(("release", order))) != ("UNDONE" in said):
            return False
    return True
