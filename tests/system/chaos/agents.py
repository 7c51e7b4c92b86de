"""One pass of WASM agents and plans in Python on Kafka, while instances and processes die."""

import asyncio
import json
import os
import random
import signal
import statistics
from collections import Counter, defaultdict
from itertools import count, cycle, islice

from parl_executor_wasm.program_module import prepare
from parl_schemas.codec import encode
from parl_schemas.outcomes import read_events
from tests.guest.python import python_probe
from tests.guest.rust import rust_probe
from tests.harness.waiting import reaches
from tests.system.chaos import shop
from tests.system.chaos.verdict import judge
from tests.system.wasm_agents.intents import call, child, do, script, together

PROBES = {"rust": rust_probe, "python": python_probe}
SOURCES = {None: "alive", "snapshot": "from L0", "replay": "by replay"}
COPIES = 3
SETTINGS = shop.SETTINGS | {"session_timeout_ms": 1000, "partitions": 3}
_IN_FLIGHT = 100
_PATIENCE_S = 120


def intent(order):
    """The shop's order, with a pause in which the instance is snapshotted, and may die."""
    last = call("ship", order=order, paid=order * 3 + 1)
    inner = child(call("quote", order=order), "rust")
    return script(
        together(inner, call("reserve", order=order)),
        do("random"),
        do("sleep", ms=1000),
        call("charge", order=order, cents=order * 3),
        call("refuse") if shop.kind(order) == "refused" else last,
    )


class Pass:
    def __init__(self, fleet, client, seed):
        self.fleet, self.client, self.chance = fleet, client, random.Random(seed)
        self.orchestrators, self.tools, self.executors = [], [], []
        self.faults, self.orders, self.outcomes = Counter(), [], []

    @property
    def services(self):
        return self.orchestrators + self.tools + self.executors

    async def start(self, name, group):
        group.append(self.fleet.start(name, wait=False))
        await group[-1].ready()

    async def order(self, order):
        self.orders.append(order)
        agent = [*PROBES, None][order // 10 % (len(PROBES) + 1)]
        what = {"agent": agent, "intent": intent(order)} if agent else {"code": shop.code(order, 1)}
        self.outcomes.append(await self.client.run(**what, request_id=f"order{order}"))

    async def load(self, rate, calm):
        room, tasks = asyncio.Semaphore(_IN_FLIGHT), []
        for order in count():
            if calm.is_set():
                return tasks
            await asyncio.sleep(1 / rate)
            await asyncio.wait_for(room.acquire(), _PATIENCE_S)
            tasks.append(asyncio.create_task(self.order(order)))
            tasks[-1].add_done_callback(lambda _: room.release())
        return tasks

    async def destroy(self):
        """30% of the instances in every executor."""
        for executor in self.executors:
            os.kill(executor.pid, signal.SIGUSR1)

    async def kill_executor(self):
        self.executors.pop(self.chance.randrange(COPIES)).kill()
        await asyncio.sleep(1.5)  # So that the others take its runs over.
        await self.start("executor-wasm", self.executors)

    async def lose_machine(self):
        """The snapshots go too."""
        self.drop_snapshots()
        await self.kill_executor()

    def drop_snapshots(self):
        for path in self.fleet.settings["wasm_snapshot_dir"].glob("*.snapshot"):
            path.unlink(missing_ok=True)

    async def drill(self, count):
        """With no load, so that the times are recovery's own: agents that wait for an approval,
        ten turns in, lose their instances and then go on one at a time."""
        outcomes, orders = [], iter(range(-1, -1000, -1))
        for source in SOURCES:
            runs = []
            for agent in [*PROBES] * count:
                steps = [*[do("sleep", ms=0)] * 9, call("refund", order=next(orders))]
                runs.append(await self.client.submit(agent=agent, intent=script(*steps)))
            await asyncio.gather(*(reaches(run, 10, "WAITING") for run in runs))
            await asyncio.sleep(1)
            if source == "replay":
                self.drop_snapshots()
            for _ in range(12 if source else 0):
                await self.destroy()
                await asyncio.sleep(0.05)
            for run in runs:
                await run.approve(10)
                outcomes.append(await run.result())
        assert {outcome.status for outcome in outcomes} == {"SUCCESS"}
        return outcomes

    async def make_trouble(self, rounds, calm):
        faults = [self.destroy] * 3 + [self.kill_executor, self.lose_machine]
        for fault in islice(cycle(faults), rounds * len(faults)):
            await asyncio.sleep(1.2)
            await fault()
            self.faults[fault.__name__] += 1
        for _ in range(rounds):
            self.orchestrators.pop().kill()
            await self.start("orchestrator", self.orchestrators)
            self.faults["kill_orchestrator"] += 1
            await asyncio.sleep(2.5)
        calm.set()

    async def run(self, rounds, rate, drilled):
        await asyncio.gather(
            self.start("orchestrator", self.orchestrators),
            self.start("executor-python", self.tools),
        )
        await prepare()
        for agent, probe in PROBES.items():
            await self.client.deploy(agent, await asyncio.to_thread(probe), version="1")
        await asyncio.gather(*(self.start("executor-wasm", self.executors) for _ in range(COPIES)))
        calm = asyncio.Event()
        tasks, _ = await asyncio.gather(self.load(rate, calm), self.make_trouble(rounds, calm))
        _, unheard = await asyncio.wait(tasks, timeout=_PATIENCE_S)
        for task in unheard:
            task.cancel()
        seen = [json.loads(encode(outcome)) for outcome in self.outcomes]
        seen += [value for _, value in await self.fleet.read(self.fleet.topics.outcomes)]
        verdict = judge(self.fleet.directory, self.orders, seen)
        dead = [service.name for service in self.services if not service.alive]
        verdict.wrong += [f"{name} died by itself" for name in dead]
        restored = (turn.restored for outcome in self.outcomes for turn in turns_of(outcome))
        verdict.faults = self.faults + Counter(f"restored_by_{how}" for how in restored if how)
        if drilled:
            verdict.recovery = recovery(await self.drill(drilled))
        return verdict


def turns_of(outcome):
    events = read_events(outcome.journal, outcome.created_at)
    return [event for event in events if event.kind == "turn"]


def recovery(outcomes):
    """Each last turn's time in its executor, and from its call's end until it was in the log."""
    times = defaultdict(list)
    for outcome in outcomes:
        turn = turns_of(outcome)[-1]
        figures = (turn.took_us / 1000, turn.at - outcome.steps[10].ended_at)
        times[outcome.agent.name, turn.restored].append(figures)
    lines = ["| agent | instance | turns | ms in the executor | ms in all |", "|---" * 5 + "|"]
    for agent in PROBES:
        for source, name in SOURCES.items():
            if found := times[agent, source]:
                took, waited = map(statistics.median, zip(*found, strict=True))
                lines.append(f"| {agent} | {name} | {len(found)} | {took:.2f} | {waited:.0f} |")
    return "\n".join(lines)


async def one_pass(fleet, seed, rounds, rate, drilled):
    fleet.settings |= SETTINGS | {"wasm_snapshot_dir": fleet.directory / "snapshots"}
    async with fleet.connect(connect_timeout_ms=15_000) as client:
        return await Pass(fleet, client, seed).run(rounds, rate, drilled)
