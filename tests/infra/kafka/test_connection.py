"""A connection to a real broker that is lost just before a write."""

import asyncio

import pytest
import uvloop
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from parl_infra.kafka.cluster import Cluster
from parl_schemas.settings import Settings


async def write_just_after_the_loss(address):
    host, port = address.split(":")
    connection = await create_conn(host, int(port))
    assert (await connection.send(MetadataRequest([]))).brokers
    connection._writer.transport.abort()
    await asyncio.sleep(0)  # The socket is closed, and its reader has not heard yet.
    with pytest.raises(KafkaConnectionError):
        await connection.send(MetadataRequest([]))
    assert not connection.connected()


@pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
async def test_it_is_an_error_that_the_client_recovers_from(kafka, run):
    [broker] = Cluster(Settings(kafka=kafka.address)).brokers
    await asyncio.to_thread(run, write_just_after_the_loss(broker))
