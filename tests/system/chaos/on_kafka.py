"""One pass on Kafka: a steady load on real processes, while every kind of fault hits them."""

import asyncio
import json
import logging
import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, count

import parl
from parl.stack import KafkaServer, RedisServer
from parl.testing import ScriptedModel
from parl_infra.kafka.cluster import Cluster, partition_of
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.settings import Settings
from tests.harness.fleet import Fleet
from tests.harness.replica import fall_behind, promote, replica_of
from tests.harness.waiting import reaches, until
from tests.system.chaos import shop
from tests.system.chaos.verdict import judge

log = logging.getLogger("chaos")

EXECUTOR = "executor-python"
KINDS = ("orchestrator", EXECUTOR, "planner")
COPIES = 3  # So one of each kind is a third of them.
PARTITIONS = 4
PARKED = range(-20, 0)
SETTINGS = shop.SETTINGS | {
    "session_timeout_ms": 1000,
    "partitions": PARTITIONS,
    "compaction_lag_ms": 8000,
}
_IN_FLIGHT = 400
_PATIENCE_S = 120


class Pass:
    def __init__(self, fleet, client, kafka, redis, seed):
        self.servers = ExitStack()
        self.fleet, self.client, self.kafka, self.redis = fleet, client, kafka, redis
        self.chance = random.Random(seed)
        self.services = {kind: [] for kind in KINDS}
        self.faults, self.stalls = Counter(), []
        self.orders, self.seen = [], []
        self.version, self.approved = 1, set()
        self.began = [(0, "start")]  # When the calm before each fault began, and its name.
        self._canaries = count()

    def start(self, kind, version=None):
        prepare = partial(shop.add_version, version or self.version)
        service = self.fleet.start(kind, wait=False, prepare=prepare)
        self.services[kind].append(service)
        return service

    async def stop(self, service):
        self.services[service.name].remove(service)
        await asyncio.to_thread(service.stop)

    async def start_one_of_each(self):
        for service in [self.start(kind) for kind in KINDS]:
            await service.ready()

    async def order(self, order):
        self.orders.append(order)
        wired = order > 0 and order % 20 == 2
        while True:
            try:
                run = await self.client.submit(**shop.request(order, wired))
                break
            except parl.Unreachable:  # Its name makes it safe to submit again.
                continue
        if shop.kind(order) == "parked":
            await reaches(run, shop.FIRST_RECEIVE if shop.is_agents(order) else 1, "WAITING")
            return run
        if wired:
            await self.approve_if_asked(run, order)
        await shop.send_notes(run, order)
        return await self.hear(run)

    async def approve_if_asked(self, run, order):
        async for event in run.events():
            while event.status == "WAITING":
                self.approved.add(order)
                with suppress(parl.Unreachable):
                    with suppress(parl.Conflict):  # The first try arrived after all.
                        await run.approve(1)
                    return

    async def hear(self, run):
        self.seen.append(json.loads(encode(await run.result())))

    async def load(self, runs, rate, calm):
        """At least so many runs, and more for as long as the faults go on."""
        room, tasks, began = asyncio.Semaphore(_IN_FLIGHT), [], time.monotonic()
        for order in count():
            if order >= runs and calm.is_set():
                return tasks
            await asyncio.sleep(began + order / rate - time.monotonic())
            if order % 50 == 0:  # After a stall, go on at the same rate rather than catch up.
                began = max(began, time.monotonic() - order / rate)
            async with asyncio.timeout(_PATIENCE_S):
                await room.acquire()
            tasks.append(asyncio.create_task(self.order(order)))
            tasks[-1].add_done_callback(lambda _: room.release())
        return tasks

    def victims(self):
        return [self.chance.choice(self.services[kind]) for kind in KINDS]

    async def kill(self):
        """Also times how long it is until a run in flight on every partition has moved again."""
        killed = asyncio.Event()

        async def last_line():
            await killed.wait()
            yield "1. finish(1)"

        canaries = [
            await self.client.submit(plan=last_line(), request_id=self._name_on(partition))
            for partition in range(PARTITIONS)
        ]
        await asyncio.sleep(self.chance.uniform(0.2, 0.6))
        victims, began = self.victims(), time.monotonic()
        for victim in victims:
            victim.kill()
            self.services[victim.name].remove(victim)
        killed.set()
        for canary in canaries:
            assert (await asyncio.wait_for(canary.result(), _PATIENCE_S)).answer == 1
        self.stalls.append(time.monotonic() - began)
        await self.start_one_of_each()

    def _name_on(self, partition):
        names = (f"canary{n}" for n in self._canaries)
        return next(name for name in names if partition_of(name.encode(), PARTITIONS) == partition)

    async def freeze(self):
        """For longer than the group time-out and the lease."""
        victims = self.victims()
        for victim in victims:
            os.kill(victim.pid, signal.SIGSTOP)
        await asyncio.sleep(5)
        for victim in victims:
            os.kill(victim.pid, signal.SIGCONT)
        await asyncio.sleep(2)

    async def join(self):
        await self.start_one_of_each()
        for victim in self.victims():
            await self.stop(victim)

    async def roll_out(self):
        """An old executor restarts on the way, and runs use the new parameter meanwhile."""
        old, self.version = list(self.services[EXECUTOR]), 2
        await self.start(EXECUTOR).ready()
        await until(lambda: self.client.transport.catalog().tools["wire"].profile.approval)
        await self.stop(old.pop())
        old.append(self.start(EXECUTOR, version=1))
        await old[-1].ready()
        runs = [self.client.run(plan=f"1. route({n}, express=True)") for n in range(40)]
        outcomes = await asyncio.wait_for(asyncio.gather(*runs), _PATIENCE_S)
        assert {outcome.answer for outcome in outcomes} == {"express"}, outcomes
        await self._replace(old)

    async def roll_back(self):
        self.version = 1
        await self._replace(list(self.services[EXECUTOR]))
        await until(lambda: not self.client.transport.catalog().tools["wire"].profile.approval)

    async def _replace(self, executors):
        for executor in executors:
            if len(self.services[EXECUTOR]) <= COPIES:
                await self.start(EXECUTOR).ready()
            await self.stop(executor)

    async def add_partitions(self):
        await Cluster(Settings(**self.fleet.settings)).add_partitions(2 * PARTITIONS)
        await self.join()  # The new services find the new count.

    async def deadly_call(self):
        running = asyncio.create_task(self.client.run(plan="1. crash()"))
        async with asyncio.timeout(_PATIENCE_S):
            while not running.done():
                await asyncio.sleep(0.1)
                for dead in [service for service in self.services[EXECUTOR] if not service.alive]:
                    self.services[EXECUTOR].remove(dead)
                    self.start(EXECUTOR)
                    self.faults["deaths"] += 1
        assert "crash is deadly" in running.result().error
        for executor in self.services[EXECUTOR]:
            await executor.ready()

    async def fail_over(self):
        """To a replica that lacks the last half second."""
        replica = await asyncio.to_thread(replica_of, self.redis, self.fleet.directory / "replica")
        self.servers.enter_context(replica)
        fall_behind(replica)
        await asyncio.sleep(0.5)
        await asyncio.to_thread(promote, replica, self.redis)
        self.redis = replica
        await self._all_partitions_answer()

    async def restart_kafka(self):
        self.kafka.kill()
        await asyncio.to_thread(self.kafka.start)
        await self._all_partitions_answer()

    async def restart_redis(self):
        await asyncio.to_thread(self.redis.stop)
        await self._start_redis()

    async def kill_redis(self):
        self.redis.kill()
        await self._start_redis()

    async def _start_redis(self):
        await asyncio.sleep(1)
        await asyncio.to_thread(self.redis.start)
        await self._all_partitions_answer()

    async def _all_partitions_answer(self):
        for partition in range(PARTITIONS):
            name = self._name_on(partition)
            await asyncio.wait_for(
                self.client.run(plan="1. finish(1)", request_id=name), _PATIENCE_S
            )

    async def make_trouble(self, kills, calm):
        faults = [self.kill] * kills + [self.freeze, self.add_partitions, self.deadly_call]
        faults += [self.restart_kafka, self.restart_redis, self.kill_redis, self.fail_over]
        self.chance.shuffle(faults)
        out, back = sorted(self.chance.sample(range(len(faults) + 2), 2))
        faults.insert(out, self.roll_out)
        faults.insert(back, self.roll_back)
        for fault in faults:
            self.began.append((now_ms(), fault.__name__))
            await asyncio.sleep(1)
            began = time.monotonic()
            await fault()
            log.info(
                "%s took %.1f s; %d runs so far",
                fault.__name__,
                time.monotonic() - began,
                len(self.orders),
            )
            self.faults[fault.__name__] += 1
        calm.set()

    async def compacted_records(self):
        cluster, gone = Cluster(Settings(**self.fleet.settings)), 0
        for partition in range(PARTITIONS):
            batches = cluster.read(self.fleet.topics.changelog, partition)
            offsets = [record.offset async for batch in batches for record in batch]
            gone += offsets[-1] + 1 - len(offsets)
        return gone

    async def run(self, runs, kills, rate):
        for _ in range(COPIES):
            await self.start_one_of_each()
        parked = await asyncio.gather(*map(self.order, PARKED))
        calm = asyncio.Event()
        tasks, _ = await asyncio.gather(self.load(runs, rate, calm), self.make_trouble(kills, calm))
        for order, run in zip(PARKED, parked, strict=True):
            await shop.unpark(run, order)
            tasks.append(asyncio.create_task(self.hear(run)))
        _, unheard = await asyncio.wait(tasks, timeout=_PATIENCE_S)
        for task in unheard:
            task.cancel()

        published = [value for _, value in await self.fleet.read(self.fleet.topics.outcomes)]
        verdict = judge(self.fleet.directory, self.orders, published + self.seen, self.approved)
        for outcome in self.seen:
            if any(step["status"] == "UNKNOWN" for step in outcome["steps"].values()):
                fault = max(f for f in self.began if f[0] <= outcome["created_at"])[1]
                cause = "the store's loss" if "the ledger lost" in outcome["error"] else "a death"
                verdict.unknown_by_fault[f"{cause}, in {fault}"] += 1
        if (missing := len(self.orders) - len(self.seen)) and not verdict.lost:
            verdict.lost.append(f"{missing} outcomes never reached the client")
        dead = [s.name for s in chain(*self.services.values()) if not s.alive]
        verdict.wrong += [f"{name} died by itself" for name in dead]
        verdict.faults, verdict.stalls = self.faults, self.stalls
        verdict.faults["compacted"] = await self.compacted_records()
        return verdict


async def one_pass(directory, seed, runs, kills, rate):
    cleaner = {"log.cleaner.backoff.ms": "1000"}
    with (
        KafkaServer(directory / "kafka", properties=cleaner) as kafka,
        RedisServer(directory / "redis") as redis,
        Fleet(kafka.address, redis.address, directory) as fleet,
    ):
        async with ScriptedModel(responder=shop.scripted_model) as model:
            fleet.settings |= SETTINGS | model.settings
            async with fleet.connect(connect_timeout_ms=15_000) as client:
                trial = Pass(fleet, client, kafka, redis, seed)
                with trial.servers:
                    return await trial.run(runs, kills, rate)
