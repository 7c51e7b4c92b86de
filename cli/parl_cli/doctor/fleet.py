"""Checks of a fleet: the brokers, the topics, the services, Redis and the bucket."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from parl_cli.doctor.findings import Check, Finding, Level, count, findings_of, first_few
from parl_infra.blobs import Blobs
from parl_infra.kafka import topic_config
from parl_infra.kafka.catalog import CatalogTopic
from parl_infra.kafka.cluster import Cluster
from parl_infra.kafka.outbox import Outbox
from parl_infra.redis.cluster import open_store
from parl_infra.redis.store import DEFAULT_URL, RedisStore
from parl_infra.tasks import Crash, now_ms
from parl_schemas.catalog import Catalogs
from parl_schemas.settings import Settings

_OLDEST_REDIS = 7


async def examine_fleet(settings: Settings, tools: list[str]) -> list[Finding]:
    fleet = _FleetChecks(settings, tools)
    found = await findings_of("Kafka", fleet.brokers())
    if fleet.broker_count:
        found += await findings_of("topics", fleet.topics())
        found += await findings_of("services", fleet.services())
    entry = fleet.catalogs.fleet
    store = open_store(settings.redis or (entry and entry.redis) or DEFAULT_URL, settings)
    try:
        found += await findings_of("Redis", _redis(store))
        return found + await findings_of("blobs", _blobs(store, settings, fleet.catalogs))
    finally:
        await store.close()


class _FleetChecks:
    def __init__(self, settings: Settings, tools: list[str]) -> None:
        self.broker_count = 0
        self.catalogs = Catalogs()
        self._settings = settings
        self._tools = tools

    async def brokers(self) -> Check:
        settings = self._settings
        self._cluster = Cluster(settings)
        self.broker_count, config = await self._cluster.describe_brokers()
        protocol = settings.kafka_security_protocol
        yield Level.OK, f"{count(self.broker_count, 'broker')} at {settings.kafka}, over {protocol}"
        if self.broker_count < 3 and config.get("log.flush.interval.messages") != "1":
            advice = "run three brokers, or set log.flush.interval.messages=1"
            yield Level.WARN, f"a power cut can lose acknowledged runs; {advice}"
        least = int(config.get("group.min.session.timeout.ms", 0))
        if settings.session_timeout_ms < least:
            yield Level.FAIL, f"no service can join its group; raise session_timeout_ms to {least}"

    async def topics(self) -> Check:
        cluster, settings, names = self._cluster, self._settings, self._cluster.topics
        if await cluster.describe([names.catalog]):
            topic = CatalogTopic(cluster, Outbox(cluster, Crash()))
            await topic.catch_up()
            self.catalogs = topic.known
        needed = {*names.core, *map(names.tool, [*self.catalogs.current.apps, *self._tools])}
        if settings.webhooks or self.catalogs.current.fleet.notices:
            needed.add(names.notices)
        found = await cluster.describe(needed)
        partitions = cluster.desired_topic(names.runs, self.broker_count).partitions
        problems = [
            problem
            for topic in found
            for problem in topic_config.problems(settings, topic, partitions)
        ]
        for problem in problems:
            yield Level.FAIL if problem.fatal else Level.WARN, problem.text
        if found and not problems:
            yield Level.OK, f"{count(len(found), 'topic')}, with the right settings"
        if missing := sorted(needed - {topic.name for topic in found}):
            how = "PARL makes them if it may; otherwise, give kafka-topics.sh each of these"
            yield Level.WARN, f"{count(len(missing), 'topic')} missing. {how}"
        for name in missing:
            wanted = cluster.desired_topic(name, self.broker_count)
            yield Level.WARN, _create_topic_flags(settings, wanted)
        for loss in self.catalogs.losses.values():
            if loss.certain and loss.at > now_ms() - settings.retention_ms:
                when = datetime.fromtimestamp(loss.at // 1000, UTC).isoformat()
                advice = "check the topic's retention and its replicas"
                yield Level.WARN, f"{loss.text} before they were read, as found at {when}; {advice}"

    async def services(self) -> Check:
        names, catalog = self._cluster.topics, self.catalogs.current
        groups = [
            (Level.FAIL, names.orchestrators, "orchestrator", "no run can start"),
            (Level.WARN, names.planners, "planner", "no question gets an answer"),
        ]
        if any(entry.app is None for entry in catalog.agents.values()):
            groups.append((Level.FAIL, names.agent_hosts, "executor-wasm", "no agent can run"))
        for level, group, service, effect in groups:
            if await self._is_unserved(group):
                yield level, f"no {service} is running, so {effect}; run `parl serve {service}`"
            else:
                yield Level.OK, f"{service} is running"
        for app in sorted(self.catalogs.apps):
            if await self._is_unserved(names.executors(app)):
                # Another project's executors may have been stopped on purpose.
                ours = app in map(catalog.apps.get, self._tools)
                level = Level.FAIL if ours else Level.WARN
                advice = f"start one, or run `parl retire {app}`"
                yield level, f"no executor serves the tools of {app}; {advice}"
            else:
                yield Level.OK, f"an executor serves the tools of {app}"
        if new := sorted(set(self._tools) - catalog.apps.keys()):
            advice = "start or restart this project's executors"
            yield Level.FAIL, f"the fleet lacks {first_few(new)}; {advice}"

    async def _is_unserved(self, group: str) -> bool:
        """Whether the group has no consumer. A new broker needs a moment before it can tell.

        If there is still no answer at the time-out, the group is rebalancing, so it has members.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.connect_timeout_ms / 1000):
                while (topics := await self._cluster.consumed_topics(group)) is None:
                    await asyncio.sleep(0.1)
                return not topics
        return False


def _create_topic_flags(settings: Settings, topic: topic_config.Topic) -> str:
    config = {**topic.config, **next(iter(topic_config.tunings(settings, topic.name)), {})}
    words = ["--create", "--topic", topic.name, "--partitions", topic.partitions]
    words += ["--replication-factor", topic.replicas]
    words += [f"--config {key}={value}" for key, value in config.items()]
    return " ".join(map(str, words))


async def _redis(store: RedisStore) -> Check:
    await store.check()
    version = (await store.fail_fast(store.info("server"))).get("redis_version")
    if version and int(str(version).partition(".")[0]) < _OLDEST_REDIS:
        yield Level.FAIL, f"{store.address} is version {version}; use {_OLDEST_REDIS} or newer"
    if not version:
        effect = "a replica's promotion is noticed only if it breaks a connection"
        yield Level.WARN, f"this user may not call INFO, so {effect}; allow it"
    risks = await store.fail_fast(store.durability_risks())
    for risk in risks:
        advice = "each loss of entries can leave the writes in flight UNKNOWN"
        yield Level.WARN, f"{risk}; {advice}"
    if not risks:
        yield Level.OK, f"{store.address} syncs every write, and evicts nothing"


async def _blobs(store: RedisStore, settings: Settings, catalogs: Catalogs) -> Check:
    blobs = Blobs(store, settings, catalogs)
    if (bucket := settings.blob_url or blobs.bucket) is not None:
        await blobs.check(bucket)
        yield Level.OK, f"{bucket} can be written and read"
