"""Stores again the outcomes that Redis has in format 1, which kept no latencies and no list of the
runs that need a person. `Views` counts a run as it replaces such a value, and so only once."""

import logging
import re
from contextlib import suppress

from redis.exceptions import NoPermissionError

from parl_infra.fleet import FleetConnection
from parl_infra.redis.stored_outcomes import StoredOutcomes
from parl_infra.redis.views import View, Views
from parl_schemas.codec import Unreadable
from parl_schemas.limits import FOREVER_MS

log = logging.getLogger("parl")

_DONE = "parl:outcomes-rewritten"
_FORMAT_1 = b'{"v":1,'
_BATCH = 100


async def rewrite_older_outcomes(fleet: FleetConnection) -> None:
    """It may be stopped at any point, and several processes may do it at once."""

    async def attempt() -> None:
        try:
            await _rewrite_all(fleet)
        except NoPermissionError as error:  # No outage, and no wait would end it.
            log.warning(
                "runs that ended under format 1, if any, stay out of the heatmap and of the runs "
                "that need a person, as long as Redis's user may not call SCAN: %s",
                error,
            )

    await fleet.store.retry_forever(attempt, "write")


async def _rewrite_all(fleet: FleetConnection) -> None:
    store, keys = fleet.store, []
    if await store.get(_DONE):
        return
    starts = "|".join(map(re.escape, store.keys_of_all_groups("tenant:")))
    is_own = re.compile(f"({starts})[^:]+:outcome:").match  # Fleets may share a Redis.
    async for found in store.client.scan_iter("*tenant:*:outcome:*", count=1000):
        if is_own(key := found.decode(errors="replace")):
            keys.append(key)
        if len(keys) == _BATCH:
            await _rewrite(fleet, keys)
            keys = []
    await _rewrite(fleet, keys)
    await store.put(_DONE, b"1", FOREVER_MS)


async def _rewrite(fleet: FleetConnection, keys: list[str]) -> None:
    views, stored = [], StoredOutcomes()
    for value in await fleet.store.read(keys):
        if value is not None and value.startswith(_FORMAT_1):
            with suppress(Unreadable):
                data = stored.record(value)
                views.append(View.of_outcome(await fleet.load_outcome(data), data))
    if views:
        await Views(fleet.store, fleet.settings.retention_ms).write(views)
