"""Faust, for group membership and assignment. Every use of it is in this module, private names
included; its version is pinned, and a test fails when they move.

It is given no Table and commits no offset of its own, since its recovery reports success when
interrupted. Its partitions stay paused, and an `Assignment` reads them: Faust skips records after
a rebalance, and hands each fetch over from another thread, which doubles the cost of a hop.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import faust
from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError
from faust.tables import TableManager

from parl_infra.kafka.clients import Client, GroupMember
from parl_infra.kafka.cluster import Cluster

log = logging.getLogger("parl")

_REBALANCE_ERRORS = (KafkaError, IllegalStateError, AssertionError, TimeoutError)


def _credentials(options: dict[str, Any]) -> Any:
    context = options.get("ssl_context")
    if "sasl_mechanism" not in options:
        return context and faust.SSLCredentials(context)
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=context,
    )


class _NoTables(TableManager):  # type: ignore[misc]
    async def sleep(self, seconds: float) -> None:
        """Faust would wait a second for tables to be declared, before it joins the group."""


class FaustGroup:
    def __init__(
        self,
        cluster: Cluster,
        directory: str,
        assigned: Callable[[list[int]], Awaitable[None]],
        revoked: Callable[[], Awaitable[None]],
    ) -> None:
        settings = cluster.settings
        self._topic = cluster.topics.runs
        self._committed: dict[int, int] = {}
        self.member = GroupMember(lambda: self._app._consumer and self._consumer)
        self._app = app = faust.App(
            cluster.topics.orchestrators,
            broker=[f"kafka://{broker}" for broker in cluster.brokers],
            broker_credentials=_credentials(cluster.security),
            datadir=directory,
            loop=asyncio.get_running_loop(),
            web_enabled=False,
            TableManager=_NoTables,
            table_standby_replicas=0,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            broker_max_poll_records=1,
            broker_session_timeout=settings.session_timeout_ms / 1000,
            broker_heartbeat_interval=cluster.heartbeat_ms / 1000,
            broker_rebalance_timeout=max(settings.session_timeout_ms / 1000, 5),
        )

        async def on_assigned(sender: Any, tps: set[Any], **options: Any) -> None:
            Client.adopt(app.producer._producer.client)  # The producer runs on uvloop.
            # Faust would log the pause as a stall.
            app.consumer.verify_event_path = lambda now, tp: None
            await app.consumer._thread.call_thread(self._pause)
            self._committed = {}
            await assigned(sorted(tp.partition for tp in tps))

        async def on_revoked(sender: Any, tps: set[Any], **options: Any) -> None:
            await revoked()

        async def subscribe(stream: Any) -> None:
            async for _ in stream:  # What was fetched before the pause.
                pass

        app.on_partitions_assigned.connect(on_assigned, weak=False)
        app.on_partitions_revoked.connect(on_revoked, weak=False)
        app.agent(app.topic(self._topic, value_serializer="raw", acks=False))(subscribe)

    @property
    def _consumer(self) -> Any:
        """The aiokafka consumer. It lives on Faust's own thread."""
        return self._app.consumer._thread._consumer

    async def _pause(self) -> None:
        self._consumer.pause(*self._consumer.assignment())

    async def run(self) -> None:
        """Returns only if Faust stops by itself."""
        await self._app.start()
        await self._app.wait_until_stopped()

    async def stop(self) -> None:
        await self._app.stop()

    async def commit(self, offsets: dict[int, int]) -> None:
        """Not through Faust's own commit, which crashes the app when it fails."""
        if offsets == self._committed:
            return
        tps = {TopicPartition(self._topic, number): offsets[number] for number in offsets}
        try:
            async with asyncio.timeout(2):
                await self._app.consumer._thread.call_thread(self.member.commit, tps)
        except _REBALANCE_ERRORS as error:
            log.debug("commit failed: %r", error)
        else:
            self._committed = offsets
