"""Apache Kafka in KRaft mode, on loopback: one node, or a cluster of them."""

import re
import socket
import struct
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from parl.stack.jars import kafka_jars
from parl.stack.ports import HOST, free_port
from parl.stack.server import Server
from parl_infra.programs.child import Child
from parl_infra.programs.install import JAVA

ONE_NODE = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "4",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # Fast failover: a group forms at once, and its members may ask for short sessions.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "300",
    # A killed broker can't register again until its old session has lapsed.
    "broker.heartbeat.interval.ms": "1000",
    "broker.session.timeout.ms": "4000",
    # Otherwise an idle controller writes and syncs an empty record twice a second.
    "metadata.max.idle.interval.ms": "0",
    # The default would take a quarter of the heap.
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
}

_VERBOSE_LOGGERS = (
    "kafka.cluster",
    "kafka.log",
    "org.apache.kafka.controller.ConfigurationControlManager",
    "org.apache.kafka.controller.ReplicationControlManager",
    "org.apache.kafka.storage",
    "state.change",
)
JVM = (
    "-Xms128m",
    "-Xmx512m",
    "-XX:MetaspaceSize=128m",  # Else loading Kafka's classes sets off full collections.
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:+UseSerialGC",  # Other collectors' threads don't pay on a heap this small.
    # The optimising compiler would take half a core from the services for the first minutes.
    "-XX:TieredStopAtLevel=1",
    # Checking the bytecode of Kafka's own jars is a quarter of a start.
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-UsePerfData",  # A killed JVM would leave this file behind.
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
    # These would write some 3 kB for each new partition.
    *(f"-Dorg.slf4j.simpleLogger.log.{logger}=warn" for logger in _VERBOSE_LOGGERS),
)
_READY = re.compile("Kafka Server started")


class KafkaServer(Server):
    """Kafka with its data and log in `directory`. With no `port`, it takes a free one.

    `properties` are broker settings, which override ours.
    """

    jvm_options: tuple[str, ...] = JVM

    def __init__(
        self, directory: Path, port: int | None = None, properties: Mapping[str, str] = {}
    ) -> None:
        super().__init__("Kafka", directory, port)
        self.properties = dict(properties)
        # Any 22 base64 digits make a cluster id; hex ones can't be taken for an option.
        self._cluster_id = uuid.uuid4().hex[:21] + "A"

    @classmethod
    def cluster(cls, directory: Path, size: int) -> list[Self]:
        """Nodes of a new cluster, each a broker and a controller. None is ready until most are
        running, so start them all with `wait=False` first."""
        nodes = [cls(directory / str(number)) for number in range(1, size + 1)]
        controllers = [f"{HOST}:{free_port()}" for _ in nodes]
        voters = ",".join(f"{number}@{at}" for number, at in enumerate(controllers, 1))
        for number, (node, controller) in enumerate(zip(nodes, controllers, strict=True), 1):
            node._cluster_id = nodes[0]._cluster_id
            node.properties = {
                **node._listening(controller),
                "node.id": str(number),
                "controller.quorum.voters": voters,
                "offsets.topic.replication.factor": str(min(size, 3)),
            }
        return nodes

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def wait_ready(self) -> None:
        super().wait_ready()
        # The broker opens its port a moment before it names itself to clients.
        deadline = time.monotonic() + self.start_timeout
        while not self._lists_a_broker():
            if not self.alive or time.monotonic() > deadline:
                self.kill()
                raise self._started().failure(f"started but did not serve {self.address}")
            time.sleep(0.02)

    def _spawn(self) -> Child:
        java = [str(JAVA.require()), *self.jvm_options, "-cp", str(kafka_jars() / "*")]
        config = self._write_config()
        if not (self.directory / "data" / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format"]
            self._java([*java, *tool, "-t", self._cluster_id, "-c", config]).finish()
        return self._java([*java, "kafka.Kafka", config])

    def _java(self, command: list[str]) -> Child:
        return Child(self.name, command, log=self.log, cwd=self.directory, ready=_READY)

    def _listening(self, controller: str) -> dict[str, str]:
        return {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
        }

    def _write_config(self) -> str:
        controller = f"{HOST}:{free_port()}"
        properties = {
            **ONE_NODE,
            **self._listening(controller),
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "data",  # Relative, as Kafka would split a path at its commas.
            **self.properties,
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        config = self.directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        return config.name

    def _lists_a_broker(self) -> bool:
        # Metadata (API 3) version 4: correlation id 0, no client id, no topics, none created.
        request = struct.pack(">hhihi?", 3, 4, 0, -1, 0, False)
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as connection:
                connection.sendall(struct.pack(">i", len(request)) + request)
                with connection.makefile("rb") as reply:
                    _size, _id, _throttle, brokers = struct.unpack(">4i", reply.read(16))
        except (OSError, struct.error):
            return False
        return bool(brokers)
