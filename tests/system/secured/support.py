import re

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from parl_cli.doctor import examine
from parl_schemas.settings import load_settings
from tests.harness.waiting import until


async def make_topics(address, *topics):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        reply = await admin.create_topics(
            [NewTopic(n, p, 1, topic_configs=c) for n, p, c in topics]
        )
        assert not any(code for _, code, *_ in reply.topic_errors), reply

        async def listed():
            return {name for name, *_ in topics} <= set(await admin.list_topics())

        await until(listed)
    finally:
        await admin.close()


async def doctor(app=None, **settings):
    """Its findings, as lines."""
    chosen = load_settings(**{"connect_timeout_ms": 20_000} | settings)
    found = await examine(chosen, chosen.kafka is None, app and (lambda: app))
    return "\n".join(" ".join(finding) for finding in found)


def advised_topics(findings):
    pattern = r"--create --topic (\S+) --partitions (\d+) --replication-factor 1 (.*)"
    return [
        (name, int(partitions), dict(re.findall(r"--config (\S+)=(\S+)", config)))
        for name, partitions, config in re.findall(pattern, findings)
    ]
