"""The planner on Kafka."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from weakref import WeakValueDictionary

from parl_infra.fleet import FleetConnection
from parl_infra.fleet_threads import FleetThreads
from parl_infra.kafka.fetcher import Fetched
from parl_infra.poison import PoisonDetector
from parl_infra.tasks import Tasks
from parl_infra.workers.worker import Job, Worker
from parl_planner.begun_streams import BegunStreams
from parl_planner.planner import Planner
from parl_schemas.codec import read_plan_request
from parl_schemas.messages import PlanRequest

_MAX_CONCURRENT = 1500


async def serve(fleet: FleetConnection, ready: Callable[[], None], stop: asyncio.Event) -> None:
    streams = BegunStreams(fleet)
    planner = Planner(fleet.settings, fleet.catalog.known, streams.append, FleetThreads(fleet))
    async with aclosing(planner), AsyncExitStack() as stack:
        if fleet.settings.plan_examples:
            from parl_infra.similar.on_redis import on_redis

            index = on_redis(fleet.settings, fleet.store)
            planner.examples.index = await stack.enter_async_context(index)
        for name in planner.models.names:
            await planner.models.choice(name).client()
        topics, handler = fleet.topics, _RequestHandler(fleet, planner, streams)
        try:
            await Worker(fleet, topics.planners, [topics.plan_requests], handler).run(ready, stop)
        finally:
            await handler.tasks.cancel()
            await streams.tasks.cancel()
            await handler.poison_detector.close()


class _RequestHandler:
    def __init__(self, fleet: FleetConnection, planner: Planner, streams: BegunStreams) -> None:
        self.tasks = Tasks(fleet.crash)
        self.poison_detector = PoisonDetector(fleet.store, fleet.crash)
        self._fleet = fleet
        self._planner = planner
        self._streams = streams
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)
        self._draining = False
        # The rounds being handled for each run, since a later request may overtake a suspect one.
        self._rounds: WeakValueDictionary[str, set[int]] = WeakValueDictionary()

    def begin(self, fetched: Fetched, job: Job) -> None:
        self.tasks.spawn(self._handle(fetched, job))

    async def drain(self, seconds: float) -> None:
        self._draining = True
        await self.tasks.wait(seconds)

    async def _handle(self, fetched: Fetched, job: Job) -> None:
        fleet = self._fleet
        async with self._slots:
            if self._draining:
                return
            if job.is_assigned and (request := await fleet.read_record(fetched, read_plan_request)):
                if await fleet.catalog.has_version(version := request.catalog):
                    await self._answer(request, job.suspect)
                else:
                    fleet.outbox.dead_letter(fetched, f"there is no catalog version {version}")
        job.finish()

    async def _answer(self, request: PlanRequest, suspect: bool) -> None:
        async def work() -> None:
            if request.round == max(rounds):
                await self._planner.answer(request)

        rounds = self._rounds.setdefault(request.key, set())
        rounds.add(request.round)
        if suspect and await self._streams.has(request):
            return
        name = f"round:{request.round}" if suspect else None
        if failure := await self.poison_detector.run(request, name, work):
            self._fleet.append(failure)
