"""Assigns partitions so that each version of a service gets some of every topic that it reads. A
call that only one version can serve can then be forwarded to a partition of that version."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment

_UUID_CHARS = 36  # A member's id is its client's id plus a UUID.


class EveryVersionAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    """Keeps the round-robin protocol's name, so that it can share a group with that assignor."""

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        given = {
            member: defaultdict(list, share.assignment)
            for member, share in super().assign(cluster, members).items()
        }
        readers: dict[str, dict[str, list[list[int]]]] = defaultdict(lambda: defaultdict(list))
        for member, metadata in sorted(members.items()):
            for topic in metadata.subscription:
                readers[topic][member[:-_UUID_CHARS]].append(given[member][topic])
        for versions in readers.values():
            for shares in versions.values():
                largest = max(versions.values(), key=_count)
                if not _count(shares) and _count(largest) > 1:
                    shares[0].append(max(largest, key=len).pop())
        return {
            member: ConsumerProtocolMemberAssignment(
                cls.version, sorted(pair for pair in topics.items() if pair[1]), b""
            )
            for member, topics in given.items()
        }


def _count(shares: list[list[int]]) -> int:
    return sum(map(len, shares))
