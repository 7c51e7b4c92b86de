"""The person who approves, denies or ignores each step that waits, and settles writes."""

from parl_schemas.records import Decision, Settlement
from tests.system.simulator.tools import SETTLED_MS, decision_on, fate, name_of


class Person:
    def __init__(self, sim):
        self.approved = {}  # The writes that each `args_hash` stands for.
        self._sim = sim
        self._seen = set()

    def look(self, machine, run):
        waiting = run.graph.awaiting_approval
        fresh = [number for number, id in waiting.items() if id not in self._seen]
        if fresh:
            self._seen.update(waiting.values())
            steps = machine.view(run).steps
            for number in fresh:
                self._decide(number, steps[number])
        for call in run.calls.by_id.values():
            if call.waits_for == "settlement" and (call.id, call.tries) not in self._seen:
                self._seen.add((call.id, call.tries))
                name = name_of(call.tool, call.args)
                self._sim.world.outside.after(SETTLED_MS, self._settle, call.id, call.tries, name)

    def _settle(self, call, attempts, name):
        sim, world = self._sim, self._sim.world
        found = {"applied": name in sim.outside.applied, "output": fate(name).output}
        record = Settlement(request_id=sim.request_id, call=call, attempts=attempts, **found)
        world.faults["(a write was settled)"] += 1
        sim.log.send(record)
        if world.fault("settlement sent twice"):
            world.outside.after(world.between(0, 900), sim.log.send, record)

    def _decide(self, number, step):
        sim, world = self._sim, self._sim.world
        calls = [child.args for child in step.children] or [step.args]
        decision = decision_on(step.tool, calls)
        names = {"request_id": sim.request_id, "step": number}
        if world.fault("decision for other arguments"):
            sim.log.send(Decision(approve=decision != "approve", args_hash="other", **names))
        world.faults[f"(approvals: {decision})"] += 1
        if decision == "ignore":
            return
        if decision == "approve":
            self.approved[step.args_hash] = [name_of(step.tool, args) for args in calls]
        record = Decision(approve=decision == "approve", args_hash=step.args_hash, **names)
        world.outside.after(world.between(1, 300), sim.log.send, record)
