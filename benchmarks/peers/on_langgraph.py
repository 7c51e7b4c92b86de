"""LangGraph: with its Postgres checkpointer or, given no address, with none."""

import operator
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.graphs import GRAPHS, Graph, work
from benchmarks.measuring import Engine


class Fanned(TypedDict):
    seed: int
    total: Annotated[int, operator.add]
    answer: int


def _fanned(graph: Graph) -> StateGraph:
    """With Send, which is its own way to fan out."""
    width, seconds = len(graph) - 1, graph[0][0]

    async def one(state: Fanned) -> dict[str, int]:
        return {"total": await work(seconds, state["seed"], [])}

    async def join(state: Fanned) -> dict[str, int]:
        return {"answer": await work(0, state["seed"] + width, [state["total"]])}

    def spread(state: Fanned) -> list[Send]:
        return [Send("one", {"seed": state["seed"] + i}) for i in range(width)]

    built = StateGraph(Fanned).add_node(one).add_node(join).add_edge("one", "join")
    return built.add_conditional_edges(START, spread)


def _flat(graph: Graph) -> StateGraph:
    """A node for each call, and a channel for each result."""
    keys = [f"value{i}" for i in range(len(graph) - 1)] + ["answer"]

    async def call(i: int, state: dict[str, int]) -> dict[str, int]:
        seconds, parents = graph[i]
        return {keys[i]: await work(seconds, state["seed"] + i, [state[keys[p]] for p in parents])}

    built = StateGraph(TypedDict("Values", dict.fromkeys(["seed", *keys], int)))
    for i, (_, parents) in enumerate(graph):
        built.add_node(f"node{i}", partial(call, i))
        sources = [f"node{parent}" for parent in parents] or [START]
        built.add_edge(sources if len(sources) > 1 else sources[0], f"node{i}")
    return built


@asynccontextmanager
async def engine(address: str) -> AsyncIterator[Engine]:
    async with AsyncExitStack() as stack:
        saver = None
        if address:
            saver = await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(address))
            await saver.setup()
        compiled = {
            name: (_fanned if name == "fanout" else _flat)(graph).compile(checkpointer=saver)
            for name, graph in GRAPHS.items()
        }

        async def run(name: str, seed: int) -> Any:
            config = {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 100}
            return (await compiled[name].ainvoke({"seed": seed}, config))["answer"]

        yield run
