"""What a graph should give: one step after another, by the rules of docs/plans.md."""

import json
from typing import Any, NamedTuple

from tests.system.simulator.graphs import Ref
from tests.system.simulator.tools import WRITES, decision_on, fate, name_of, succeeds

EXPLAINED = object()  # The answer of a failed run, which tells of its steps as they are left.


class Ended(NamedTuple):
    status: str
    output: Any = None
    blame: str | None = None  # The failed step behind it.


class Expected(NamedTuple):
    status: str
    answer: Any
    steps: list


class _Absent(Exception):
    def __init__(self, blame):
        self.blame = blame


class _NoSuchField(Exception):
    pass


def joined(steps):
    """The simulated joiner's answer, from each step's (status, output)."""
    return json.dumps(list(steps), sort_keys=True)


def evaluate(graph, has_joiner, shed):
    """`shed` has the tags of the steps that the soft deadline caught."""
    ended, excused, defaulted = {}, set(), set()

    def value(ref, in_finish=False):
        if not isinstance(ref, Ref):
            return ref
        source = ended[ref.source]
        if source.status == "SUCCESS":
            if ref.field == "missing":
                raise _NoSuchField
            return source.output[ref.field] if ref.field else source.output
        if ref.optional:
            excused.add(source.blame)
            defaulted.add(ref.source)
            return -1
        if in_finish and source.blame is None:
            return None
        raise _Absent(source.blame)

    def run(node):
        if node.condition and not value(node.condition[0]) < node.condition[1]:
            return Ended("SKIPPED")
        for tag in node.after:
            if ended[tag].blame:
                raise _Absent(ended[tag].blame)
        items = [{}] if node.loop is None else [{"item": item} for item in value(node.loop)]
        calls = [
            {"tag": node.tag, **{name: value(arg) for name, arg in node.args.items()}, **item}
            for item in items
        ]
        if node.tag in shed:
            return Ended("SKIPPED")
        fates = [fate(name_of(node.tool, args)) for args in calls]
        refused = calls and decision_on(node.tool, calls) != "approve"
        if refused or not all(succeeds(node.tool, one) for one in fates):
            return Ended("FAILED", blame=node.tag)
        outputs = [one.output for one in fates]
        return Ended("SUCCESS", outputs[0] if node.loop is None else outputs)

    for node in graph.nodes:
        try:
            ended[node.tag] = run(node)
        except _Absent as absent:
            ended[node.tag] = Ended("SKIPPED", blame=absent.blame)
        except _NoSuchField:
            ended[node.tag] = Ended("FAILED", blame=node.tag)

    steps = [(ended[node.tag].status, ended[node.tag].output) for node in graph.nodes]
    by_joiner, failed = Expected("SUCCESS", joined(steps), steps), Expected("FAILED", None, steps)
    try:
        if graph.finish is not None:
            answer = [value(ref, in_finish=True) for ref in graph.finish]
        elif not has_joiner:
            answer = value(Ref(graph.nodes[-1].tag), in_finish=True)
        is_answered = graph.finish is not None or not has_joiner
    except (_Absent, _NoSuchField):
        is_answered = False
    if has_joiner and _failed_writes(graph, ended, defaulted):
        return Expected("FAILED", EXPLAINED, steps)
    if not is_answered:
        return by_joiner if has_joiner else failed
    unexcused = any(step.status == "FAILED" and tag not in excused for tag, step in ended.items())
    return failed if unexcused and not has_joiner else Expected("SUCCESS", answer, steps)


def _failed_writes(graph, ended, defaulted):
    """The tools of the writes that failed, and that no default and no replan made good."""
    nodes = list({node.tag: node for node in graph.nodes}.values())  # Without a repeated write.
    for node in reversed(nodes):
        if node.tag in defaulted and ended[node.tag].blame and ended[node.tag].status == "SKIPPED":
            defaulted.update(node.sources())
    failed = []
    for plan in (nodes[: graph.replan_at], nodes[graph.replan_at :]):
        writes = [(node, ended[node.tag]) for node in plan if node.tool in WRITES]
        tried = [(node, step) for node, step in writes if step.status != "SKIPPED" or step.blame]
        if any(node.tool not in failed for node, _ in tried):  # Another way to the goal.
            failed = []
        for node, _ in tried:
            if node.tool in failed:
                failed.remove(node.tool)
        failed += [node.tool for node, step in tried if step.blame and node.tag not in defaulted]
    return failed
