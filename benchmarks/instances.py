"""Measures WASM instances on the agents' host alone: their start, their memory, and a turn.

As a program, it prints the memory figures of one module: each needs a process of its own.
"""

import asyncio
import gc
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic_core import to_json

import parl_agent
from parl_executor_wasm import steps
from parl_executor_wasm.host import AgentHost
from parl_executor_wasm.modules import ModuleStore
from parl_infra.sqlite.database import Database
from parl_infra.sqlite.store import SqliteStore
from parl_schemas.abi import CallTool
from parl_schemas.agents import AgentReply, AgentTurn, ReleaseInstance
from parl_schemas.settings import Settings

INTENT = {"city": "beijing", "action": "check_weather"}
WEATHER = {"city": "beijing", "temperature": 8, "condition": "windy"}
_STARTS, _PROCESSES, TURNS = 200, 9, 1000
_names = count()


class Driver:
    """Gives a host its turns, as an orchestrator would."""

    def __init__(self, host: AgentHost, module: str, settings: Settings, snapshots: Path) -> None:
        self.host, self.snapshots, self._module = host, snapshots, module
        self._bounds = steps.bounds_of(settings.limits)

    def first(self, intent: dict[str, Any]) -> AgentTurn:
        name = f"run{next(_names)}"
        return self._turn(name, 0, {"request_id": name, "tenant": "default", "intent": intent})

    def answer(self, moves: AgentReply, output: Any) -> AgentTurn:
        results = [{"id": call.id, "output": output} for call in calls_of(moves)]
        return self._turn(moves.request_id, moves.turn + 1, {"results": results})

    def _turn(self, name: str, number: int, news: dict[str, Any]) -> AgentTurn:
        event = {"turn": number, "now_ns": time.time_ns(), "seed": f"{next(_names):032x}"} | news
        fields = {"module": self._module, "bounds": self._bounds, "turn": number, "event": event}
        return AgentTurn(request_id=name, created_at=1, **fields)

    async def take(self, turn: AgentTurn) -> AgentReply:
        moves = await self.host.take(turn)
        if moves is None or not calls_of(moves):
            sys.exit(f"the agent made no call: {to_json(moves).decode()}")
        return moves

    async def release(self, moves: AgentReply) -> None:
        await self.host.release(ReleaseInstance(request_id=moves.request_id, created_at=1))


def calls_of(moves: AgentReply) -> list[CallTool]:
    return [move for move in moves.commands if isinstance(move, CallTool)]


@asynccontextmanager
async def driving(wasm: Path) -> AsyncIterator[Driver]:
    """The module is compiled, as it is once deployed."""
    database = Database(None, "NORMAL")
    with TemporaryDirectory(prefix="parl-bench-", dir="/dev/shm") as snapshots:
        settings, store = Settings(wasm_snapshot_dir=Path(snapshots)), SqliteStore(database)
        module = await ModuleStore(store).put(wasm.read_bytes())
        async with AgentHost(settings, store).running() as host:
            await host.prepare(module)
            yield Driver(host, module, settings, Path(snapshots))
    await database.close()


async def start_ms(driver: Driver) -> float:
    """From a first turn to the agent's first call."""
    times = []
    for _ in range(_STARTS):
        turn, began = driver.first(INTENT), time.perf_counter()
        moves = await driver.take(turn)
        times.append(time.perf_counter() - began)
        await driver.release(moves)
    return 1000 * statistics.median(times)


def process_ms(project: Path) -> float:
    """Until a process has imported asyncio and the agent. It has no `site`, and its bytecode is
    cached, so that nothing in the environment makes it slower."""
    paths = [str(project), str(Path(parl_agent.__file__).parents[1])]
    code = f"import sys; sys.path += {paths!r}; import asyncio, agent; print(flush=True)"
    command = [sys.executable, "-I", "-S", "-X", f"pycache_prefix={project / 'cache'}", "-c", code]
    times = []
    for _ in range(_PROCESSES):
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None and process.stdout.readline()
            times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def turn_us(driver: Driver) -> float:
    """The mean, over a chain of calls."""
    moves = await driver.take(driver.first({"do": "chain", "tool": "echo", "n": TURNS + 1}))
    whole = 0.0
    for number in range(TURNS):
        turn, began = driver.answer(moves, number), time.perf_counter()
        moves = await driver.take(turn)
        whole += time.perf_counter() - began
    await driver.release(moves)
    return 1e6 * whole / TURNS


def memory(wasm: Path, alive: int) -> dict[str, float]:
    command = [sys.executable, "-m", __name__, str(wasm), str(alive)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def _private_kb() -> int:
    """With the page tables, which the kernel keeps for it."""
    gc.collect()
    text = Path("/proc/self/smaps_rollup").read_text() + Path("/proc/self/status").read_text()
    return sum(map(int, re.findall(r"^(?:Private_\w+|VmPTE):\s+(\d+) kB", text, re.MULTILINE)))


async def _hold(wasm: Path, alive: int) -> dict[str, float]:
    """Each has taken two turns, waits for the shop, and has been snapshotted."""
    async with driving(wasm) as driver:
        before = _private_kb()
        for _ in range(alive):
            await driver.take(driver.answer(await driver.take(driver.first(INTENT)), WEATHER))
        await driver.host.save()
        assert driver.host.instances == alive
        files = [path.stat().st_size for path in driver.snapshots.rglob("*") if path.is_file()]
        return {"private": (_private_kb() - before) / alive, "snapshot": sum(files) / 1024 / alive}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_hold(Path(sys.argv[1]), int(sys.argv[2])))))
