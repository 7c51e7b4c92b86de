"""Settings of Kafka, Redis and the blob store."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, SecretStr, field_validator

from parl_schemas.base import NAME_PATTERN
from parl_schemas.sections.urls import HttpUrl, split

_REDIS_SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster", "unix")


class ServerSettings(BaseModel):
    kafka: str | None = None
    """Brokers, as `host:port,host:port`. Without it, runs are embedded."""
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """The protocol of the brokers' listener."""
    kafka_sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: Path | None = None
    """The certificates that vouch for the brokers, in PEM. Defaults to the system's."""
    kafka_cert_file: Path | None = None
    """This client's certificate, in PEM, if the brokers ask for one."""
    kafka_key_file: Path | None = None
    """The client certificate's key, unless `kafka_cert_file` has it too."""
    redis: str | None = Field(default=None, repr=False)
    """The store's URL. Services default to 127.0.0.1:6379, and clients to the orchestrators'."""
    redis_password: SecretStr | None = None
    """Used if the `redis` URL has no password."""
    blob_url: str | None = None
    """Large records go to this `s3://bucket/prefix`, and not to Redis. Orchestrators set it."""
    blob_endpoint: HttpUrl | None = None
    """An S3-compatible server. Defaults to the orchestrators', or to AWS."""
    topic_prefix: str = Field(default="parl", pattern=NAME_PATTERN, max_length=64)
    """Starts every topic and group name, so that fleets can share servers."""
    partitions: PositiveInt = 4
    """Partitions of each new topic. At most this many copies of a service get work."""
    replication: PositiveInt | None = None
    """Replicas of each new topic. Defaults to the number of brokers, up to 3."""
    session_timeout_ms: PositiveInt = 6000
    """How long a silent service keeps its partitions."""
    max_poll_interval_ms: PositiveInt = 300_000
    """Kafka's poll interval. A tool may run for longer."""
    compaction_lag_ms: PositiveInt = 60_000
    """How long the changelog stays uncompacted. It must exceed the longest restore."""
    connect_timeout_ms: PositiveInt = 4000
    """How long a server may take to answer before it is called unreachable."""

    @field_validator("kafka")
    @classmethod
    def _brokers(cls, value: str | None) -> str | None:
        if value is None:
            return None
        brokers = [broker.strip() for broker in value.split(",")]
        for broker in brokers:
            found = re.fullmatch(r"(?:[\w.\-]+|\[[\da-fA-F:]+\]):(\d{1,5})", broker)
            if not found or int(found[1]) > 65535:
                raise ValueError("expected host:port, or several with commas between")
        return ",".join(brokers)

    @field_validator("redis")
    @classmethod
    def _redis_url(cls, value: str | None) -> str | None:
        if value is None:
            return None
        url = value if "://" in value else f"redis://{value}"
        parts = split(url)
        if parts is None or parts.scheme not in _REDIS_SCHEMES:
            raise ValueError("expected redis://host:port, or redis+cluster://host:port")
        if parts.scheme.endswith("+cluster") and parts.path.strip("/") not in ("", "0"):
            raise ValueError("a Redis Cluster has only the database 0")
        return url

    @field_validator("blob_url")
    @classmethod
    def _bucket(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"s3://[\w.\-]+(/[\w.\-]+)*/?", value):
            raise ValueError("expected s3://bucket or s3://bucket/prefix")
        return value and value.rstrip("/")

    @field_validator("blob_endpoint")
    @classmethod
    def _no_credentials(cls, value: str | None) -> str | None:
        if value is not None and "@" in value:  # The endpoint is published in the catalog.
            raise ValueError("put the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        return value and value.rstrip("/")
