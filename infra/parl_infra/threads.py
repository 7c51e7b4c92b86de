"""A turn's place in its thread, and the turns before it, on either `Threads` adapter."""

import asyncio
from collections.abc import AsyncIterator

from parl_infra.ports import Place, Threads
from parl_schemas.threads import Turn

_MIN_POLL_S, _POLL_PER_TURN_S, _MAX_POLL_S = 0.005, 0.1, 1
_PUT_FIRST_S, _PUT_AGAIN_S = 0.25, 10


async def watch_place(threads: Threads, turn: Turn) -> AsyncIterator[Place]:
    """Polls, and more slowly the further back the turn is. A client puts its turn in the thread,
    but may have died first, so a turn that is not there is put there."""
    clock = asyncio.get_running_loop().time
    began = clock()
    put_at = began + _PUT_FIRST_S
    while True:
        if (place := await threads.place(turn)) is not None:
            yield place
        elif clock() >= put_at:
            threads.put(turn)
            put_at = clock() + _PUT_AGAIN_S
        longest = min(_POLL_PER_TURN_S * max(place.ahead if place else 1, 1), _MAX_POLL_S)
        await asyncio.sleep(max(min((clock() - began) / 10, longest), _MIN_POLL_S))


async def earlier_ids(threads: Threads, turn: Turn) -> list[str]:
    """The request_ids of the turns before one that is running, the oldest first."""
    async for place in watch_place(threads, turn):
        if not place.ahead:  # Otherwise the store has gone back, and is being rebuilt.
            break
    ids = [id for _, id in await threads.order(turn.tenant, turn.thread)]
    return ids[: ids.index(turn.request_id)] if turn.request_id in ids else ids
