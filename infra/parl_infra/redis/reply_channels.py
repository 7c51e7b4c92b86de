"""Replies to clients. Each client has a Redis channel of its own, so it hears only its replies.

A reply may be lost. It is only the fast way to learn what the log and the store also hold.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing

from parl_infra.quotas import places_key
from parl_infra.redis.pipelines import Command
from parl_infra.redis.store import REDIS_FAILURES, RedisStore
from parl_infra.tasks import cancel


def _channel(reply_channel: str) -> str:
    return f"parl:inbox:{reply_channel}"


class ReplyPublisher:
    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._queue: dict[str, list[bytes]] = defaultdict(list)
        self._released: list[tuple[str, str]] = []
        self._task: asyncio.Task[None] | None = None

    def send(self, reply_channel: str, data: bytes) -> None:
        self._queue[reply_channel].append(data)
        self._wake()

    def release(self, tenant: str, request_id: str) -> None:
        """Frees the run's place in its tenant's quota, before any later reply is sent."""
        self._released.append((tenant, request_id))
        self._wake()

    def _wake(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._drain())

    async def close(self) -> None:
        if (task := self._task) is not None:
            await asyncio.wait([task], timeout=1)
            await cancel(task)

    async def _drain(self) -> None:
        while self._queue or self._released:
            queue, self._queue = self._queue, defaultdict(list)
            released, self._released = self._released, []
            store = self._store
            commands: list[Command] = [
                ("ZREM", store.key(places_key(tenant), tenant), id) for tenant, id in released
            ]
            try:
                if released and store.is_cluster:  # A Cluster keeps no order between nodes.
                    await store.execute(commands)
                    commands = []
                for reply_channel, records in queue.items():
                    channel = store.key(_channel(reply_channel))
                    commands.append((store.publish, channel, b"\n".join(records)))
                await store.execute(commands)
            except REDIS_FAILURES as error:
                await store.record_failure(error, "write")
        self._task = None


async def listen(store: RedisStore, reply_channel: str) -> AsyncIterator[list[bytes]]:
    """Yields batches of replies. An empty batch means "subscribed": earlier ones were missed."""
    async with aclosing(store.listen(_channel(reply_channel))) as messages:
        async for message in messages:
            yield [] if message is None else message.split(b"\n")
