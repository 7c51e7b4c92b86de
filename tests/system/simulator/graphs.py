"""Random graphs, and the plan text of each."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.system.simulator.tools import READS, TOOLS, WRITES


class Ref(NamedTuple):
    source: str
    field: str | None = None
    optional: bool = False


@dataclass
class Node:
    tag: str
    tool: str
    args: dict = field(default_factory=dict)  # Each a `Ref` or a number.
    condition: tuple[Ref, int] | None = None  # The value is below the number.
    loop: Ref | list | None = None
    after: list = field(default_factory=list)

    def sources(self):
        values = (*self.args.values(), self.condition and self.condition[0], self.loop)
        return {value.source for value in values if isinstance(value, Ref)} | set(self.after)


@dataclass
class Graph:
    nodes: list
    finish: list | None  # The references that make the answer.
    replan_at: int = 0  # How many of the nodes an earlier plan had.

    def text(self):
        """Of the last plan. A node that repeats another has the same tag, and comes after it."""
        numbers = {}
        for number, node in enumerate(self.nodes, 1):
            numbers.setdefault(node.tag, number)

        def show(value):
            if not isinstance(value, Ref):
                return str(value)
            text = f"${numbers[value.source]}" + (f".{value.field}" if value.field else "")
            return f"optional({text}, -1)" if value.optional else text

        lines = []
        for number, node in enumerate(self.nodes, 1):
            line = f"{number}. "
            args = [f'tag="{node.tag}"', *(f"{k}={show(v)}" for k, v in node.args.items())]
            if node.condition:
                line += f"if {show(node.condition[0])} < {node.condition[1]}: "
            if node.loop is not None:
                line += f"for $each in {show(node.loop)}: "
                args.append("item=$each")
            line += f"{node.tool}({', '.join(args)})"
            if node.after:
                line += " after " + ", ".join(f"${numbers[tag]}" for tag in node.after)
            lines.append(line)
        if self.finish is not None:
            lines.append(f"{len(lines) + 1}. finish([{', '.join(map(show, self.finish))}])")
        return "\n".join(lines[self.replan_at :]) + "\n"


def random_graph(world):
    choice, chance = world.random.choice, world.chance
    nodes, salt = [], world.between(0, 99_999)
    # Few kinds to a graph, so that steps often share a tool.
    writes = [choice(WRITES) for _ in range(world.between(1, 3))]

    def ref(source):
        field = "missing" if chance(0.01) else None if source.loop is not None else "v"
        return Ref(source.tag, field, chance(0.3))

    for index in range(world.between(1, 6)):
        node = Node(f"{'abcdef'[index]}{salt}", choice(writes if chance(0.55) else READS))
        single = [other for other in nodes if other.loop is None]
        for name in ("x", "y"):
            if nodes and chance(0.4):
                node.args[name] = ref(choice(nodes))
        if single and chance(0.8 if TOOLS[node.tool].profile.speculative else 0.2):
            node.condition = (Ref(choice(single).tag, "v", chance(0.2)), world.between(3, 9))
        if chance(0.17):
            node.loop = Ref(choice(single).tag, "items") if single and chance(0.7) else [1, 2]
        if nodes and chance(0.2):
            node.after = [choice(nodes).tag]
        nodes.append(node)
    return Graph(nodes, [ref(node) for node in nodes if chance(0.7)] if chance(0.7) else None)


def retold(world, graph):
    """The graph as a model might write its last plan a second time."""
    nodes, left = graph.nodes[: graph.replan_at], graph.nodes[graph.replan_at :]
    placed = {node.tag for node in nodes}
    while left:
        node = world.random.choice([node for node in left if node.sources() <= placed])
        left.remove(node)
        placed.add(node.tag)
        nodes.append(node)
    writes = [i for i in range(graph.replan_at, len(nodes)) if nodes[i].tool in WRITES]
    if writes and world.fault("retry reworded a write"):
        index = world.random.choice(writes)
        nodes[index] = replace(nodes[index], args=nodes[index].args | {"y": world.between(10, 99)})
    return replace(graph, nodes=nodes)
