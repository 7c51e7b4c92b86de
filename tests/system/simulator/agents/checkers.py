"""What holds for an agent's run, beyond what holds for every run."""

from collections import Counter, defaultdict

from parl_schemas.agents import AgentReply
from parl_schemas.built_ins import RECEIVE, SLEEP
from parl_schemas.records import Send
from tests.system.simulator.agents.code import ALTERED, FAILED, LATE
from tests.system.simulator.tools import UNDOS, decision_on, fate, name_of, succeeds
from tests.system.simulator.world import require


def check_writes(sim):
    """A write that is asked for again with another stamp has a new name, but its old tag."""
    writes = {name: sent for name, sent in sim.writes.items() if sent[0].tool not in UNDOS}
    for name, (call, offset) in writes.items():
        cause = sim.log.records[offset].record
        is_altered = type(cause) is AgentReply and cause.digest in sim.agent.altered_instances
        fits = not is_altered and call.args["x"] != ALTERED
        require(fits, "blocks", f"{name} was sent for code that does not fit the run")
    for tag, times in Counter(call.args["tag"] for call, _ in writes.values()).items():
        require(times == 1, "once", f"the write {tag} was sent with {times} sets of arguments")


def check_messages(sim):
    sent = defaultdict(dict)
    for *_, record in sim.log.records:
        if type(record) is Send:
            sent[record.name].setdefault(record.message_id, record.value)
    for name, values in _received(sim.outcome).items():
        due = list(sent[name].values())[: len(values)]
        require(values == due, "messages", f"received {values}, where {due} was due")


def _received(outcome):
    received = defaultdict(list)
    for step in outcome.steps.values():
        if step.tool == RECEIVE and step.status == "SUCCESS":
            received[step.args["name"]].append(step.output)
    return received


def _came_after_the_last_time_out(sim, name, values):
    """An added read can keep a wait open past its time-out. A message that comes then is kept for
    the next wait, and if there is none it is unread, as any late message is."""
    steps = sim.outcome.steps.values()
    waits = [step for step in steps if step.tool == RECEIVE and step.args["name"] == name]
    return sim.world.faults["deploy added or dropped reads"] and values == [waits[-1].output]


def check_answer(sim):
    outcome, chain = sim.outcome, sim.agent.program.chain
    if chain[-1]["kind"] == "raise":
        as_written = outcome.status == "FAILED" and "as the program says" in outcome.error
        require(as_written, "answer", f"it should raise, and is {outcome.status}: {outcome.error}")
        return
    require(outcome.status == "SUCCESS", "answer", f"{outcome.status}: {outcome.error}")
    evaluation = _Evaluation(outcome)
    evaluation.chain(chain, 0)
    for name, values in evaluation.unclaimed.items():
        is_lost = bool(values) and not _came_after_the_last_time_out(sim, name, list(values))
        require(not is_lost, "messages", f"{values} left {name}, and never reached the agent")
    for name in sim.outside.applied:
        require(name in evaluation.calls, "answer", f"{name} is not in the program")
    for name in evaluation.succeeded & sim.writes.keys():
        require(name in sim.outside.applied, "answer", f"{name} was never applied")


class _Evaluation:
    """One node after another. Only who won each race, and the stamps, are taken from the answer."""

    def __init__(self, outcome):
        self.calls, self.succeeded, self.unclaimed = set(), set(), _received(outcome)
        self._values, self._stamps = outcome.answer["values"], outcome.answer["stamps"]
        steps = outcome.steps.values()
        self._slept = {s.args["ms"] for s in steps if (s.tool, s.status) == (SLEEP, "SUCCESS")}

    def chain(self, nodes, value):
        for node in nodes:
            if node["kind"] != "glance":
                found = self._values[node["tag"]]
                value = self._value(node, value, found)
                require(found == value, "answer", f"{node['tag']} gave {found}, and not {value}")
        return value

    def _value(self, node, value, found):
        is_late = found == LATE and node.get("ms") in self._slept
        match node["kind"]:
            case "call":
                return self._call(node, value)
            case "sleep":
                require(node["ms"] in self._slept, "answer", f"{node['tag']} never slept")
                return value
            case "receive" if is_late:
                return LATE
            case "receive":
                require(self.unclaimed[node["name"]], "messages", f"{found} came from nowhere")
                return self.unclaimed[node["name"]].pop(0)
            case "timeout":
                result = self._call(node["call"], value, is_awaited=not is_late)
                return LATE if is_late else result
            case "race":
                results = [self._call(c, value, n == found[0]) for n, c in enumerate(node["calls"])]
                return [found[0], results[found[0]]]
        return [self.chain(chain, value) for chain in node["chains"]]

    def _call(self, node, value, is_awaited=True):
        tool, args = node["tool"], {"tag": node["tag"], "x": value}
        if "stamp" in node:
            args["y"] = self._stamps[node["tag"]]
        self.calls.add(name := name_of(tool, args))
        if decision_on(tool, [args]) != "approve" or not succeeds(tool, fate(name)):
            return FAILED
        if is_awaited:
            self.succeeded.add(name)
        return fate(name).output["v"]
