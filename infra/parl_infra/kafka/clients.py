"""PARL's subclasses of aiokafka's clients. All use of aiokafka's private names is here.

They differ from a program's own clients in three ways:

- A write to a broken connection raises an error that aiokafka recovers from. After a reset, a
  connection passes for open until its reading task runs. asyncio drops a write in that moment, but
  uvloop raises `RuntimeError`, which would end any of the client's tasks.
- They log nothing unless the logger `aiokafka` has a level. aiokafka logs each retry as an error,
  whereas PARL reports an unreachable broker once.
- A refused commit leaves a member in its group. One that waits behind a join is refused for its old
  generation. aiokafka would then join under a new id, and the group would wait a whole session for
  the old one.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import CloseReason
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import (
    CommitFailedError,
    IllegalGenerationError,
    KafkaConnectionError,
    KafkaError,
    RebalanceInProgressError,
    UnknownMemberIdError,
)
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import HeartbeatRequest, LeaveGroupRequest
from aiokafka.protocol.metadata import MetadataRequest

_in_own_client = ContextVar("in_own_client", default=False)  # A client's tasks inherit it.
_OVERTAKEN = {
    error.errno
    for error in (IllegalGenerationError, RebalanceInProgressError, UnknownMemberIdError)
}


def _should_log(record: logging.LogRecord) -> bool:
    return not _in_own_client.get() or logging.getLogger("aiokafka").level != logging.NOTSET


for _name in list(logging.root.manager.loggerDict):
    if _name.partition(".")[0] == "aiokafka":
        logging.getLogger(_name).addFilter(_should_log)


async def connecting(work: Awaitable[Any]) -> Any:
    """Awaits work that may open a connection, which the broker may reset during the handshake."""
    token = _in_own_client.set(True)
    try:
        return await work
    except RuntimeError as error:
        if "the handler is closed" in str(error):  # uvloop has no class for this error.
            raise KafkaConnectionError("the broker closed the connection") from error
        raise
    finally:
        _in_own_client.reset(token)


class Client(AIOKafkaClient):  # type: ignore[misc]
    @classmethod
    def adopt(cls, client: Any) -> None:
        """Converts a plain client. aiokafka and Faust make theirs with no way to choose a class."""
        client.__class__ = cls

    async def bootstrap(self) -> None:
        await connecting(super().bootstrap())

    async def _get_conn(self, node_id: Any, **options: Any) -> Any:
        """aiokafka calls this just before each write."""
        try:
            connection = await connecting(super()._get_conn(node_id, **options))
        except KafkaConnectionError:
            self.force_metadata_update()
            return None
        if connection and connection._writer and connection._writer.is_closing():
            connection.close(CloseReason.CONNECTION_BROKEN)
        return connection


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    async def start(self) -> None:
        Client.adopt(self._client)
        await connecting(super().start())


class _Coordinator(GroupCoordinator):  # type: ignore[misc]
    async def _send_req(self, request: Any) -> Any:
        reply = await super()._send_req(request)
        if type(request) is OffsetCommitRequest and any(
            code in _OVERTAKEN for _, partitions in reply.topics for _, code in partitions
        ):
            raise CommitFailedError  # If the member must rejoin, its next heartbeat says so.
        return reply


class GroupMember:
    """A consumer's place in its group. The consumer may be on another thread, or not yet made."""

    def __init__(self, consumer: Callable[[], Any]) -> None:
        self._consumer = consumer

    @property
    def _coordinator(self) -> Any:
        consumer = self._consumer()
        return consumer and consumer._coordinator

    @property
    def id(self) -> str:
        """Empty until the consumer begins to join, and after it has left."""
        return str(self._coordinator.member_id) if self._coordinator else ""

    async def commit(self, offsets: dict[Any, Any]) -> None:
        """Call it on the consumer's thread."""
        self._coordinator.__class__ = _Coordinator
        await self._consumer().commit(offsets)

    async def check_for_rebalance(self) -> None:
        """Sends a heartbeat ahead of its time, and rejoins if the group is rebalancing."""
        coordinator = self._coordinator
        heartbeats = coordinator and coordinator._heartbeat_task  # It has none while it joins.
        if heartbeats and heartbeats.get_loop().is_running():

            async def check() -> None:
                request = HeartbeatRequest(
                    coordinator.group_id, coordinator.generation, coordinator.member_id
                )
                with suppress(KafkaError):
                    reply = await coordinator._send_req(request)
                    is_current = coordinator._heartbeat_task is heartbeats
                    if is_current and reply.error_code == RebalanceInProgressError.errno:
                        coordinator.request_rejoin()

            checking = asyncio.run_coroutine_threadsafe(check(), heartbeats.get_loop())
            await asyncio.wrap_future(checking)


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    async def start(self) -> None:
        Client.adopt(self._client)
        await super().start()

    def broker_ids(self) -> list[str]:
        return [str(broker.nodeId) for broker in self._client.cluster.brokers()]

    async def leave_group(self, group: str, member_id: str) -> int:
        """Gives Kafka's error code. Any client that may read the group may send this."""
        request = LeaveGroupRequest(group, member_id)
        reply = await self._send_request(request, await self.find_coordinator(group))
        return int(reply.error_code)

    async def topic_metadata(self, names: list[str]) -> Any:
        """The public methods would list every topic, or let the brokers create the missing ones."""
        reply = await self._send_request(MetadataRequest(names, allow_auto_topic_creation=False))
        return reply.to_object()["topics"]
