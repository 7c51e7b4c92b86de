"""A rendered graph parses back to itself."""

import json
import random

import pytest

from parl_core.plan import PlanEnd, PlanStep, render
from tests.core.plan.support import lit, parse, ref

TEXTS = ["", "$1", "$$", "${2}", '"\\\n', "成都", "2. f() [TOOL_END]", "</think>", "$1.50", "\0\r#"]
PARAMETERS = {"f": "abcde", "send": ["body"], "sea.tide": "a", "route": ["max-stops"], "天气": "a"}


class Graph:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.steps = []
        self.in_loop = False

    def constant(self, depth=0):
        rng = self.rng
        if depth < 2 and rng.random() < 0.2:
            items = [self.constant(depth + 1) for _ in range(rng.randint(0, 3))]
            return rng.choice([items, dict(zip(rng.sample(TEXTS, 3), items, strict=False))])
        return rng.choice([None, True, False, -7, 10**30, 1.5e-9, *TEXTS])

    def source(self, items=True):
        rng = self.rng
        path = rng.choices(["a", "in", "two words", 0, -1], k=rng.randint(0, 2))
        if items and self.in_loop and rng.random() < 0.5:
            return ["item", path]
        return ["ref", rng.choice(self.steps).id, path]

    def value(self, depth=0):
        kind = self.rng.randrange(7) if self.steps and depth < 3 else 0
        return [
            lambda: lit(self.constant()),
            self.source,
            lambda: ["list", self.source(), self.value(depth + 1)],
            lambda: ["dict", {"$1": self.source(), "k": self.value(depth + 1)}],
            lambda: ["text", lit(self.rng.choice(TEXTS[1:])), self.source(), lit(".txt")],
            lambda: ["optional", self.source(items=False), self.value(depth + 1)],
            lambda: ["len", self.source()],
        ][kind]()

    def condition(self, depth=0):
        rng = self.rng
        kind = rng.choice(["compare", "and", "or", "not"]) if depth < 2 else "compare"
        if kind == "compare":
            return [kind, rng.choice(["==", "<=", "not in"]), self.source(), self.value(2)]
        return [kind, *(self.condition(depth + 1) for _ in range(1 if kind == "not" else 2))]

    def grow(self):
        rng, id = self.rng, len(self.steps) + 1
        number = (self.steps[-1].number if self.steps else -1) + rng.randint(1, 6)
        step = PlanStep(id, number, id, rng.choice(list(PARAMETERS)), {})
        if self.steps:
            step.condition = self.condition() if rng.random() < 0.3 else None
            step.loop = self.source() if rng.random() < 0.3 else None
            step.after = [earlier.id for earlier in self.steps if rng.random() < 0.15]
        self.in_loop = step.loop is not None
        step.args = {name: self.value() for name in PARAMETERS[step.tool] if rng.random() < 0.7}
        self.in_loop = False
        self.steps.append(step)


def test_random_graphs():
    for seed in range(400):
        graph = Graph(seed)
        for _ in range(graph.rng.randint(1, 6)):
            graph.grow()
        end = PlanEnd(len(graph.steps) + 1, graph.value() if seed % 2 else None)
        text = render(graph.steps, end)
        assert parse(text) == [*graph.steps, end], text


@pytest.mark.parametrize(
    "plan",
    [
        "1. f(g(g(1)).a[0], g(2))",
        "1. f()\n2. if g($1): f(g(2)) after $1",
        "1. f()\n2. for $x in g($1): f(g($x), g(2))",
        "1. if 1 < g(2) < [g(3)] <= 4: f()",
        "1. if g(1) < 2 and g(1) < 2: f()",
        "1. f()\n2. if $1: if 1 < g(2) < 3: if g(4) or $1.a: f(g(5))",
        "1. f()\n[CONDITION:$1][CONDITION:g(1)][TOOL_START:f]{}[TOOL_END]",
    ],
)
def test_nested_calls(plan):
    steps = parse(plan)
    assert any(step.nested for step in steps)
    assert parse(render(steps)) == steps


@pytest.mark.parametrize("tail", [".txt", "[0]", ".a.b[1]"])
def test_text_that_could_be_read_as_a_field(tail):
    first = {"name": "f", "arguments": {}, "label": "x"}
    steps = parse("\n".join(map(json.dumps, [first, {"name": "g", "args": [f"$x${tail}"]}])))
    assert steps[1].args == {"a": ["text", ref(1), lit(tail)]}
    assert parse(render(steps)) == steps
