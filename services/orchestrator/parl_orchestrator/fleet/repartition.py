"""Raising the count of partitions that a fleet routes by, while its services are stopped.

The new count is a multiple of the old, so each new partition takes its runs from one old one. It
gets their snapshots and outcomes first, and the count changes last. Until then the fleet is as it
was, and after a failure the whole can be done again.
"""

from collections import defaultdict

from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_orchestrator.fleet import changelog
from parl_orchestrator.fleet.changelog import DONE, MARKER, ChangelogState, EndedRuns, Marker
from parl_schemas.codec import encode
from parl_schemas.errors import ConfigError
from parl_schemas.fleet import Routing


async def grow(fleet: FleetConnection, total: int) -> int:
    """Gives the previous count of partitions."""
    routing, cluster = fleet.catalog.known.routing, fleet.cluster
    assert routing is not None
    if total % (old := routing.partitions) or total <= old:
        raise ConfigError(f"the fleet routes by {old} partitions; give a larger multiple of {old}")
    await _check_stopped(fleet)
    parents = [await _final_state(fleet, number) for number in range(old)]
    await cluster.add_partitions(total)
    cluster.route_by(total)
    commits = await cluster.committed_offsets(fleet.topics.orchestrators)
    for number, parent in enumerate(parents):
        moved = _moved(parent.entries, total)
        for child in range(number + old, total, old):
            # What a stray producer wrote there before this offset has been forwarded.
            start = max(commits.get(TopicPartition(fleet.topics.runs, child), (0, None))[0], 0)
            await _write_state(fleet, child, moved[child], Marker(offset=start, sent=start))
        await _copy_outcomes(fleet, number, total)
    await _check_stopped(fleet)
    for number, parent in enumerate(parents):
        if (await changelog.read(fleet, number)).epoch != parent.epoch:
            raise ConfigError("an orchestrator ran meanwhile, so nothing has changed; try again")
    await fleet.catalog.publish(Routing(partitions=total, earlier=[*routing.earlier, old]))
    return old


async def _check_stopped(fleet: FleetConnection) -> None:
    topics = fleet.topics
    groups = [topics.orchestrators, topics.planners, topics.agent_hosts]
    groups += map(topics.executors, fleet.catalog.known.apps)
    if busy := [group for group in groups if await fleet.cluster.members(group) != []]:
        raise ConfigError(f"stop the fleet's services first, with SIGTERM; {busy[0]} has a member")


async def _final_state(fleet: FleetConnection, number: int) -> ChangelogState:
    """The state after a clean stop. Records past the last snapshot can't change partition."""
    state = await changelog.read(fleet, number)
    is_own = MARKER in state.names.get(state.epoch, ())
    if state.epoch >= 0 and not (
        is_own and Marker.model_validate_json(state.entries[MARKER]).final
    ):
        raise ConfigError(
            "an orchestrator did not stop in good order; start one, wait until it is ready, "
            "stop it with SIGTERM, and try again"
        )
    return state


def _moved(entries: dict[str, bytes], total: int) -> dict[int, dict[str, bytes]]:
    """The entries for each partition."""
    moved: dict[int, dict[str, bytes]] = defaultdict(dict)
    for name, value in entries.items():
        if name.startswith(DONE):
            marks = EndedRuns.model_validate_json(value)
            ended: dict[int, dict[str, int]] = defaultdict(dict)
            for key in marks.runs:
                ended[partition_of(key.partition("/")[2].encode(), total)][key] = -1
            for number, runs in ended.items():
                group = EndedRuns(at=marks.at, runs=runs)
                moved[number][f"{DONE}-{len(moved[number])}"] = encode(group)
        elif not name.startswith("#"):
            run, _ = changelog.load_run(name, entries)
            changelog.forget_offsets(run)
            moved[partition_of(run.request_id.encode(), total)] |= changelog.dump_run(run)
    return moved


async def _write_state(
    fleet: FleetConnection, number: int, entries: dict[str, bytes], marker: Marker
) -> None:
    epoch, marker.final = (await changelog.claim(fleet, number)).epoch, True
    for some in (entries, {MARKER: encode(marker)}):
        for name, value in some.items():
            fleet.outbox.send(fleet.topics.changelog, f"{epoch}/{name}".encode(), value, number)
        await fleet.outbox.flush()


async def _copy_outcomes(fleet: FleetConnection, number: int, total: int) -> None:
    """Copies outcomes to their new partitions, whose owners rebuild Redis from them, and so know
    which request_ids are taken."""
    topic = fleet.topics.outcomes
    async for batch in fleet.cluster.read(topic, number):
        for record in batch:
            if record.key and (home := partition_of(record.key, total)) != number:
                fleet.outbox.send(topic, record.key, record.value, home)
        await fleet.outbox.flush()
