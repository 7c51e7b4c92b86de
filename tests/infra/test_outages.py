"""The list of outages, on a real Redis."""

from secrets import token_hex

from parl_infra.outages import _KEY, _note, read_outages
from parl_infra.redis.store import RedisStore
from parl_schemas.diagnosis import ServerOutage
from parl_schemas.settings import Settings
from tests.harness.patience import be_patient


async def test_a_list_that_cannot_be_read_counts_as_empty_and_is_replaced(redis, monkeypatch):
    be_patient(monkeypatch.setattr)
    store = RedisStore(redis.address, Settings(topic_prefix=f"t{token_hex(4)}"))
    try:
        await store.put(_KEY, b"[{", 60_000)
        assert await read_outages(store) == []
        await _note(store, outage := ServerOutage("kafka", 1, 2), 60_000)
        assert await read_outages(store) == [outage]
    finally:
        await store.close()
