"""Real Kafka, Redis and PARL's services as local processes, without Docker."""

from parl.stack.kafka import KafkaServer
from parl.stack.redis import RedisServer
from parl.stack.service import Service

__all__ = ["KafkaServer", "RedisServer", "Service"]
