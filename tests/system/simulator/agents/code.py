"""The simulated agent, in each version of its code. It carries out the program in its intent."""

import asyncio
from functools import cache
from typing import NamedTuple
from zlib import crc32

import parl
from parl_executor_python.agents.agent import PythonAgent
from parl_executor_python.agents.tool_functions import ToolFunctions
from tests.system.simulator.tools import AGENT, APP

FAILED, LATE, ALTERED = "failed", "late", "altered"


class Code(NamedTuple):
    version: int = 0
    altered: str | None = None  # The tag of a write to which it gives other arguments.


def agent_with(code):
    return _agent(code.version, code.altered and code.altered.partition("-")[0])


@cache
def _agent(version, altered_node):
    async def follow(chain: list):
        interpreter = _Interpreter(version, altered_node)
        await interpreter.chain(chain, 0)
        return {"values": interpreter.values, "stamps": interpreter.stamps}

    return PythonAgent(follow, AGENT, APP, ToolFunctions())


class _Interpreter:
    """Each node takes the value of the one before it, so a wrong result shows in later calls."""

    def __init__(self, version, altered_node):
        self.values, self.stamps = {}, {}  # By tag.
        self._version, self._altered_node = version, altered_node

    async def chain(self, nodes, value):
        for node in nodes:
            if node["kind"] == "glance":
                await self._glance(node)
            else:
                value = await getattr(self, f"_{node['kind']}")(node, value)
                self.values[node["tag"]] = value
        return value

    async def _glance(self, node):
        if self._version in node["versions"]:
            await self._call(node | {"tool": "read"}, 0)

    async def _call(self, node, value):
        args = {"tag": node["tag"], "x": value}
        if "stamp" in node:
            args["y"] = self.stamps[node["tag"]] = self._stamp(node["stamp"])
        if node["tag"].partition("-")[0] == self._altered_node:
            args["x"] = ALTERED
        try:
            return (await parl.call_tool(node["tool"], args))["v"]
        except parl.CallError:
            return FAILED

    def _stamp(self, kind):
        if kind == "order":  # In which the nodes have ended.
            return crc32(" ".join(self.values).encode())
        return str(parl.uuid() if kind == "uuid" else parl.now())

    async def _sleep(self, node, value):
        await asyncio.sleep(node["ms"] / 1000)
        return value

    async def _receive(self, node, value):
        try:
            return await parl.receive(node["name"], timeout=node["ms"] and node["ms"] / 1000)
        except TimeoutError:
            return LATE

    async def _timeout(self, node, value):
        try:
            async with asyncio.timeout(node["ms"] / 1000):
                return await self._call(node["call"], value)
        except TimeoutError:
            return LATE

    async def _race(self, node, value):
        tasks = [asyncio.create_task(self._call(call, value)) for call in node["calls"]]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        winner = done.pop()
        return [tasks.index(winner), winner.result()]

    async def _together(self, node, value):
        chains = [self.chain(chain, value) for chain in node["chains"]]
        if node["how"] == "gather":
            return await asyncio.gather(*chains)
        if node["how"] == "tasks":
            return [await task for task in list(map(asyncio.create_task, chains))]
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, chains))
        return [task.result() for task in tasks]

    async def _raise(self, node, value):
        raise RuntimeError("as the program says")
