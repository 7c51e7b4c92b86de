"""Real Kafka, Redis and PARL's services as local processes, without Docker.

`process` is the base of `server` (for `kafka` and `redis`) and of `service` (for PARL's own
services). `jars` fetches Kafka, and `ports` finds free ports.
"""

from parl.stack.kafka import KafkaServer
from parl.stack.redis import RedisServer
from parl.stack.service import Service

__all__ = ["KafkaServer", "RedisServer", "Service"]
