import gc

import pytest

from parl_infra.tasks import first_of


async def test_two_that_fail_together_raise_one_error_and_log_none(caplog):
    async def fail():
        raise ConnectionError("both lost it")

    with pytest.raises(ConnectionError):
        await first_of(fail(), fail())
    gc.collect()
    assert "both lost it" not in caplog.text
