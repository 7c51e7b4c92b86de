"""Round trips on connections that are used again, against a real Redis."""

import asyncio
from secrets import token_hex

import pytest
from redis.exceptions import ResponseError

from parl_infra.redis.store import RedisStore
from parl_schemas.settings import Settings


@pytest.fixture
async def store(redis):
    store = RedisStore(redis.address, Settings())
    yield store
    await store.close()


async def test_an_error_is_raised_after_the_other_commands_have_run(store):
    key = token_hex(8)
    with pytest.raises(ResponseError, match="unknown command"):
        await store.execute([("NONSENSE",), ("SET", key, "é", "PX", 60_000)])
    assert await store.execute([("GET", key)]) == ["é".encode()]


async def test_a_caller_that_is_cancelled_leaves_no_reply_for_the_next(store):
    await store.execute([("PING",)])
    waiting = asyncio.create_task(store.execute([("BLPOP", token_hex(8), 0.05), ("ECHO", "old")]))
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert await store.execute([("ECHO", "new")]) == [b"new"]


async def test_a_connection_that_was_closed_while_idle_is_opened_again(store):
    (id,) = await store.execute([("CLIENT", "ID")])
    await store.client.client_kill_filter(_id=id)
    assert await store.execute([("CLIENT", "ID")]) != [id]


async def test_a_server_that_does_not_answer_is_a_time_out(redis):
    store = RedisStore(f"{redis.address}?socket_timeout=0.05", Settings())
    with pytest.raises(TimeoutError):
        await store.execute([("BLPOP", token_hex(8), 0)])
    await store.close()


@pytest.mark.parametrize("has_info", [True, False])
async def test_a_user_without_info_takes_a_reopened_connection_for_a_loss(redis, store, has_info):
    name = token_hex(4)
    rules = ["on", ">pw", "~*", "+@all", *["-info"] * (not has_info)]
    await store.execute([("ACL", "SETUSER", name, *rules)])
    own = RedisStore(redis.address.replace("//", f"//{name}:pw@"), Settings(topic_prefix=name))

    async def generation():
        await asyncio.sleep(0.002)  # A generation is named by its millisecond.
        return (await own._swaps(("key", None, None, 1000, True)))[2]

    before = await generation()
    assert await generation() == before
    await store.client.client_kill_filter(user=name)
    assert (await generation() == before) is has_info
    await own.close()
