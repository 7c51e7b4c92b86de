"""The times when Kafka or Redis did not answer, for the diagnosis of the runs that rode them out.

Each service notes what it waited for in one list in the store, once both are back. Nothing goes
into a run's log, so a run pays nothing, and may end before the note is written.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from parl_infra.ports import Store
from parl_infra.tasks import cancel, now_ms
from parl_schemas.diagnosis import Server, ServerOutage

if TYPE_CHECKING:
    from parl_infra.fleet import FleetConnection

_KEY = "parl:outages"
_PROBE_KEY = "parl:probe"  # Never set, so that the reply is small.
_KEPT = 200
_EVERY_S = 0.5
# A wait is counted in ticks of the event loop, so a process that is itself stuck blames no server.
_TICK_S, _MIN_TICKS = 0.25, 4
_SAME_END_MS = 500
_LIST = TypeAdapter(list[ServerOutage])


async def read_outages(store: Store) -> list[ServerOutage]:
    return _decoded(await store.get(_KEY))


def _decoded(value: bytes | None) -> list[ServerOutage]:
    try:
        return _LIST.validate_json(value or b"[]")
    except ValidationError:  # The list is only advice, so it must not stop a service.
        return []


def watch_kafka(fleet: "FleetConnection") -> None:
    """Sends nothing: it only sees how long the process's own records wait."""
    fleet.tasks.spawn(_watch(fleet, "kafka", fleet.outbox.flush))


def watch_redis(fleet: "FleetConnection") -> None:
    async def probe() -> None:
        await fleet.store.store_generation()  # In a Cluster, this asks every node.
        await fleet.store.retry_forever(partial(fleet.store.read, [fleet.store.key(_PROBE_KEY)]))

    fleet.tasks.spawn(_watch(fleet, "redis", probe))


async def _watch(
    fleet: "FleetConnection", server: Server, probe: Callable[[], Awaitable[None]]
) -> None:
    while True:
        await asyncio.sleep(_EVERY_S)
        since, ticks = now_ms() - int(_EVERY_S * 1000), 0
        answer = asyncio.ensure_future(probe())
        try:
            while not (await asyncio.wait([answer], timeout=_TICK_S))[0]:
                ticks += 1
            answer.result()
        finally:
            await cancel(answer)
        if ticks >= _MIN_TICKS:
            outage = ServerOutage(server, since, now_ms())
            fleet.tasks.spawn(_note(fleet.store, outage, fleet.settings.retention_ms))


async def _note(store: Store, outage: ServerOutage, ttl_ms: int) -> None:
    held = await store.get(_KEY)
    while True:
        wanted = _LIST.dump_json(_merged(_decoded(held), outage))
        if (held := (await store.swap(_KEY, held, wanted, ttl_ms, sync=False)).value) == wanted:
            return


def _merged(known: list[ServerOutage], new: ServerOutage) -> list[ServerOutage]:
    """Many processes note one outage. One that came back later keeps an entry of its own."""
    for old in known:
        if old.server == new.server and abs(old.until - new.until) < _SAME_END_MS:
            old.since = min(old.since, new.since)
            return known
    return [*known, new][-_KEPT:]
