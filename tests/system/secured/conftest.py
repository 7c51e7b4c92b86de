"""Servers as an operator would run them: with logins, certificates and access lists."""

from contextlib import ExitStack, contextmanager

import pytest
import trustme
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization as pem
from redis import Redis

from parl.stack import KafkaServer, RedisServer
from parl.stack.ports import HOST, free_port
from parl_infra.programs.install import REDIS_8
from tests.client.stack.watching import wait_until

PASSWORD = "s3cret/with@odd:signs"
TOPIC, GROUP, PREFIXED, ALLOW = 2, 3, 4, 3
READ, WRITE, DESCRIBE_CONFIGS = 3, 4, 10


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert(HOST, common_name=name, key_type=trustme.KeyType.RSA)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


class SecuredKafka(KafkaServer):
    """The plain listener is the operator's. The user `parl` can't make a topic."""

    def __init__(self, directory, certificates):
        super().__init__(directory)
        self.sasl, self.mutual, controller = (f"{HOST}:{free_port()}" for _ in range(3))
        key = pem.load_pem_private_key((certificates / "server.key").read_bytes(), None)
        (store := directory / "keystore.pem").write_bytes(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
            + (certificates / "server.pem").read_bytes()
        )
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.sasl},SSL://{self.mutual}"
        module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        self.properties = {
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{controller}",
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]+).*/$1/",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": module,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": module,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:client",
        }
        self.login = {
            "kafka": self.sasl,
            "kafka_security_protocol": "SASL_SSL",
            "kafka_username": "parl",
            "kafka_password": PASSWORD,
            "kafka_ca_file": certificates / "ca.pem",
        }

    def _java(self, command):
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name=parl,password={PASSWORD}]" for bits in (256, 512)
        ]
        return super()._java(command + users * ("format" in command))

    async def allow(self, prefix):
        """Just what the manual lists."""
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        await admin.start()
        for kind, operation in (
            (TOPIC, READ),
            (TOPIC, WRITE),
            (TOPIC, DESCRIBE_CONFIGS),
            (GROUP, READ),
        ):
            acl = CreateAclsRequest(kind, prefix, PREFIXED, "User:parl", "*", operation, ALLOW)
            assert not (await admin._send_request(acl)).creation_responses[0][0]
        await admin.close()


@pytest.fixture(scope="package")
def secured(tmp_path_factory, certificates):
    with SecuredKafka(tmp_path_factory.mktemp("secured"), certificates) as server:
        yield server


@pytest.fixture(scope="package")
def nodes(tmp_path_factory):
    with cluster_of(tmp_path_factory, 3) as nodes:
        yield nodes


@contextmanager
def cluster_of(tmp_path_factory, count, options=None):
    """A Redis Cluster with a password. Its first three nodes have the slots."""
    options = {"cluster-enabled": "yes", "requirepass": PASSWORD} | (options or {})
    with ExitStack() as stack:
        nodes = []
        for n in range(count):
            own = options | {"cluster-port": str(free_port())}
            node = RedisServer(tmp_path_factory.mktemp("node"), program=REDIS_8, options=own)
            nodes.append(stack.enter_context(node))
            node.admin = admin = stack.enter_context(Redis(HOST, node.port, password=PASSWORD))
            if n < 3:
                slots = (16384 * n // 3, 16384 * (n + 1) // 3 - 1)
                admin.execute_command("CLUSTER ADDSLOTSRANGE", *slots)
            admin.execute_command("CLUSTER SET-CONFIG-EPOCH", n + 1)
        for node in nodes:
            for other in nodes[: nodes.index(node)]:
                node.admin.execute_command(
                    "CLUSTER MEET", HOST, other.port, other.options["cluster-port"]
                )
        wait_until(lambda: all(is_serving(node) for node in nodes))
        yield nodes


def is_serving(node):
    return node.admin.execute_command("CLUSTER INFO")["cluster_state"] == "ok"
