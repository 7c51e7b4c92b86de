"""PARL's Kafka clients on a real broker. These fail if aiokafka's private names move."""

import asyncio
import logging
from contextlib import suppress

import pytest
import uvloop
from aiokafka import AIOKafkaClient, conn
from aiokafka.errors import KafkaConnectionError, NodeNotReadyError
from aiokafka.protocol.metadata import MetadataRequest

from parl.stack.ports import HOST, free_port
from parl_infra.kafka.clients import AdminClient, Client, Consumer

LOOPS = pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])


async def break_silently(connection):
    reader = connection._reader
    reader.feed_eof = lambda: reader.set_exception(ConnectionResetError())  # As a reset does.
    connection._writer.transport.abort()
    await asyncio.sleep(0)  # The socket is closed, and its reader has not heard yet.


@LOOPS
@pytest.mark.parametrize("kind", [Consumer, AdminClient])
async def test_a_client_recovers_from_a_write_to_a_broken_connection(kafka, kind, run):
    async def write():
        owner = kind(bootstrap_servers=kafka.address)
        await owner.start()
        client = owner._client
        try:
            node = client.get_random_node()
            await break_silently(await client._get_conn(node))
            with pytest.raises(KafkaConnectionError):
                await client.send(node, MetadataRequest([]))
            assert (await client.send(node, MetadataRequest([]))).brokers
        finally:
            await (owner.stop() if kind is Consumer else owner.close())

    await asyncio.to_thread(run, write())


@LOOPS
async def test_a_client_recovers_from_a_broken_handshake(kafka, run, monkeypatch):
    handshake = conn.AIOKafkaConnection._do_version_lookup

    async def broken(connection):
        if connection._client_id == "broken" and client.breaks:
            await break_silently(connection)
        await handshake(connection)

    async def connect():
        nonlocal client
        client = Client(bootstrap_servers=kafka.address, client_id="broken")
        client.breaks = True
        with pytest.raises(KafkaConnectionError):
            await client.bootstrap()
        client.breaks = False
        await client.bootstrap()
        node, client.breaks = client.get_random_node(), True
        with pytest.raises(NodeNotReadyError):
            await client.send(node, MetadataRequest([]))
        client.breaks = False
        assert (await client.send(node, MetadataRequest([]))).brokers
        await client.close()

    client = None
    monkeypatch.setattr(conn.AIOKafkaConnection, "_do_version_lookup", broken)
    await asyncio.to_thread(run, connect())


@pytest.mark.parametrize(
    ("kind", "level", "logs"),
    [(Client, "NOTSET", False), (Client, "ERROR", True), (AIOKafkaClient, "NOTSET", True)],
)
async def test_only_parls_own_clients_are_quiet(kind, level, logs, caplog):
    caplog.set_level(level, "aiokafka")
    with suppress(KafkaConnectionError):
        await kind(bootstrap_servers=f"{HOST}:{free_port()}").bootstrap()
    errors = [r for r in caplog.records if (r.name, r.levelno) == ("aiokafka", logging.ERROR)]
    assert bool(errors) == logs
