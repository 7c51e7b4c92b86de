"""Temporal, with its worker in the caller's process and no workflow sandbox."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.graphs import walk, work
from benchmarks.measuring import Engine

_LIMIT = timedelta(minutes=10)
_QUEUE = "peers"


@activity.defn
async def tool(seconds: float, seed: int, inputs: list[int]) -> int:
    return await work(seconds, seed, inputs)


@workflow.defn(sandboxed=False)
class Flow:
    @workflow.run
    async def run(self, name: str, seed: int) -> int:
        def call(*args: object) -> Awaitable[int]:
            return workflow.execute_activity(tool, args=args, start_to_close_timeout=_LIMIT)

        return await walk(name, seed, call)


@asynccontextmanager
async def engine(address: str) -> AsyncIterator[Engine]:
    client = await Client.connect(address)

    def run(*args: object) -> Awaitable[int]:
        return client.execute_workflow(Flow.run, args=args, id=uuid4().hex, task_queue=_QUEUE)

    served = {"workflows": [Flow], "activities": [tool], "max_concurrent_activities": 2000}
    async with Worker(client, task_queue=_QUEUE, **served):
        yield run
