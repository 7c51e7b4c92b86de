"""Measures PARL on Kafka and embedded, beside bare asyncio and a bare aiokafka echo.

It is `make bench-peers` without the peers, and so with nothing more to install.
"""

from benchmarks.peers.run import compare


def run(rounds: int) -> None:
    compare(["asyncio", "echo", "Kafka", "embedded", "embedded, gc"], rounds)
