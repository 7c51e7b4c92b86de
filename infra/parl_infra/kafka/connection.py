"""Makes a write to a broken connection the error that aiokafka knows how to recover from.

After a reset, a connection passes for open until its reading task has had a turn. asyncio drops
a write in that moment, but uvloop raises `RuntimeError`, which would end any of the client's tasks.
"""

from typing import Any

from aiokafka.conn import AIOKafkaConnection, CloseReason

_send = AIOKafkaConnection.send


def _send_if_open(connection: Any, request: Any, expect_response: bool = True) -> Any:
    if connection._writer is not None and connection._writer.is_closing():
        connection.close(CloseReason.CONNECTION_BROKEN)
    return _send(connection, request, expect_response)


def guard_writes() -> None:
    AIOKafkaConnection.send = _send_if_open
