"""Keeps the catalog's list of an app's versions equal to the versions that have a live executor.

Each executor puts its version in its Kafka client id, so the consumer group shows them all. After
every rebalance, each member reads the group and corrects the catalog if the two differ.
"""

import asyncio
import time
from collections import defaultdict
from random import choice

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import Member, retry_forever
from parl_infra.tasks import wait_for_event
from parl_schemas.catalog import AppEntry, CatalogRecord
from parl_schemas.errors import ConfigError
from parl_schemas.fleet import Serving
from parl_schemas.messages import Call
from parl_schemas.tools import ToolSpec

_PREFIX = "parl-"
_HISTORY = 20


class Rollout:
    def __init__(self, fleet: FleetConnection, entry: AppEntry) -> None:
        self.client_id = _PREFIX + entry.name
        self.is_mixed = True  # Another version may be live, or has only just left.
        self.settled = asyncio.Event()  # The catalog agrees with the group as it is now.
        self._fleet = fleet
        self._known = fleet.catalog.known
        self._entry = entry
        self._tools = {spec.name: spec for spec in entry.tools}
        self._needs_reconcile = asyncio.Event()
        self._live: set[str] = set()
        self._partitions: dict[tuple[str, str], list[int]] = {}  # By version and topic.
        self._departed: dict[str, tuple[AppEntry, float]] = {}  # Each, and its deadline.
        self._others: dict[str, AppEntry] = {}

    async def announce(self) -> None:
        """Call before joining the group. Runs get this version only after it has joined."""
        await self._check_name_conflicts()
        if self._entry.name not in self._known:
            await self._fleet.catalog.publish(self._entry, self._serving(self._listed()))

    def rebalanced(self) -> None:
        self.is_mixed = True
        self.settled.clear()
        self._needs_reconcile.set()

    async def follow(self) -> None:
        def on_record(record: CatalogRecord) -> None:
            is_ours = isinstance(record, Serving) and record.app == self._entry.app
            if is_ours and self._live and self._listed() != self._live:
                self._needs_reconcile.set()  # The record's writer may have had an older view.

        self._fleet.catalog.listeners.append(on_record)
        await self._needs_reconcile.wait()
        await retry_forever(self._reconcile)
        try:
            await self._check_name_conflicts()  # With an app that started at the same moment.
        except ConfigError:
            await self._fleet.catalog.publish(self._serving(self._live - {self._entry.name}))
            raise
        while True:
            if self._needs_reconcile.is_set():
                await retry_forever(self._reconcile)
                continue
            self._departed = {n: d for n, d in self._departed.items() if d[1] > time.monotonic()}
            self.is_mixed = bool(self._others or self._departed)
            self.settled.set()
            await wait_for_event(self._needs_reconcile, 1 if self._departed else None)

    async def _reconcile(self) -> None:
        fleet, app = self._fleet, self._entry.app
        self._needs_reconcile.clear()
        while True:
            members = await fleet.cluster.members(fleet.topics.executors(app)) or []
            live = {member.client_id.removeprefix(_PREFIX) for member in members}
            # A rebalance hides all members, and a new group shows only a moment after it forms.
            if self._entry.name in live:
                break
            await asyncio.sleep(0.05)
        if not all(name in self._known for name in live):
            await fleet.catalog.catch_up()
        if unnamed := {name for name in live if name not in self._known}:
            live = live - unnamed | self._listed()  # A format 1 executor may be any listed version.
        before, self._live = self._known.apps.get(app, {}) | self._others, live
        if live != self._listed():
            await fleet.catalog.publish(self._serving(live))
        self._update_view(members, before)

    def _update_view(self, members: list[Member], before: dict[str, AppEntry]) -> None:
        entries = self._known.apps.get(self._entry.app, {})
        self._others = {n: entries[n] for n in self._live & entries.keys() - {self._entry.name}}
        until = time.monotonic() + self._known.current.limits.unserved_timeout_ms / 2000
        self._departed |= {name: (before[name], until) for name in before.keys() - self._live}
        self._departed = {n: d for n, d in self._departed.items() if n not in self._live}
        self._partitions = defaultdict(list)
        for member in members:
            for topic, partition in member.partitions:
                self._partitions[member.client_id.removeprefix(_PREFIX), topic].append(partition)

    def _listed(self) -> set[str]:
        return set(self._known.apps.get(self._entry.app, ()))

    def _serving(self, live: set[str]) -> Serving:
        app = self._entry.app
        last = self._known.serving.get(app)
        seen = [*(last.history if last else ()), *self._known.apps.get(app, ()), *sorted(live)]
        order = list(dict.fromkeys(seen))
        history = [name for name in order if name in live or name in order[-_HISTORY:]]
        return Serving(app=app, live=[name for name in order if name in live], history=history)

    async def _check_name_conflicts(self) -> None:
        """A run knows a tool only by name, so one app's undo could run another app's code."""
        fleet, app = self._fleet, self._entry.app
        for other, versions in self._known.apps.items():
            theirs = [spec for entry in versions.values() for spec in entry.tools]
            moves = {spec.name for spec in theirs if spec.profile.moved_from == app}
            moves |= {name for name, s in self._tools.items() if s.profile.moved_from == other}
            names = {name for entry in versions.values() for name in entry.names}
            shared = sorted(names & set(self._entry.names) - moves)
            if other == app or not shared:
                continue
            # Format 1 could not retire an app, so one that this app replaced may still be listed.
            is_replaced = all(self._known.current.apps.get(name) == app for name in shared)
            if not is_replaced or await fleet.cluster.members(fleet.topics.executors(other)) != []:
                raise ConfigError(
                    f"the apps {app} and {other} both have a tool or an agent named {shared[0]}. "
                    f'Rename one; or, to move it to {app}, give it moved_from="{other}"; '
                    f"or, if {other} is gone for good, run `parl retire {other}`"
                )

    def has_newer_arguments(self, call: Call) -> bool:
        """Whether the call has an argument that only another version has a parameter for."""
        entries = [*self._others.values(), *(entry for entry, _ in self._departed.values())]
        return any(self._fits_better(entry, call) for entry in entries)

    async def forward(self, call: Call) -> bool:
        """Sends the call to a partition of another version that may accept it, or returns False.

        If a version that fits the call better has just gone, waits a while for it to restart.
        """
        topic, own = self._fleet.topics.tool(call.tool), self._tools.get(call.tool)
        misfits = sorted({*(call.misfits or ()), self._entry.name})
        while True:
            await self.settled.wait()
            others = [
                name
                for name, entry in self._others.items()
                if name not in misfits
                and (spec := _tool_of(entry, call))
                and (own is None or spec.parameters != own.parameters)
            ]
            if targets := [n for name in others for n in self._partitions.get((name, topic), ())]:
                self._fleet.send(
                    topic, call.model_copy(update={"misfits": misfits}), choice(targets)
                )
                return True
            awaited = [self._others[name] for name in others]
            awaited += [entry for name, (entry, _) in self._departed.items() if name not in misfits]
            if not any(self._fits_better(entry, call) for entry in awaited):
                return False
            await asyncio.sleep(0.2)

    def _fits_better(self, entry: AppEntry, call: Call) -> bool:
        """Whether that version has the call's tool, or a parameter, that this version lacks."""
        theirs, own = _tool_of(entry, call), self._tools.get(call.tool)
        if theirs is None or own is None:
            return theirs is not None
        return bool(call.args.keys() & _parameters(theirs) - _parameters(own))


def _tool_of(entry: AppEntry, call: Call) -> ToolSpec | None:
    return next((spec for spec in entry.tools if spec.name == call.tool), None)


def _parameters(spec: ToolSpec) -> set[str]:
    return set(spec.parameters.get("properties", ()))
