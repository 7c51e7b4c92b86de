import gc
import logging
import warnings

import pytest

from tests.harness.waiting import PATIENCE_S
from tests.services.executor_mcp.support import Peer


@pytest.fixture(autouse=True)
def patient_pings(monkeypatch):
    """On a busy machine, a killed server may take longer to die than a ping is waited for."""
    monkeypatch.setattr("parl_executor_mcp.connection._PING_S", PATIENCE_S)


@pytest.fixture
def puppet(tmp_path):
    return Peer(tmp_path)


@pytest.fixture(params=["stdio", "http"])
async def peer(request, tmp_path):
    async with Peer(tmp_path, transport=request.param) as peer:
        yield peer


@pytest.fixture
async def remote(tmp_path):
    async with Peer(tmp_path, transport="http") as peer:
        yield peer


@pytest.fixture
def quiet(caplog):
    """The test leaves no warning, in the log or from an object that was not closed."""
    gc.freeze()  # Older objects are not this test's, and they make a collection slow.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
        gc.collect()
    gc.unfreeze()
    assert [str(warning.message) for warning in caught] == []
    assert [
        r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.WARNING
    ] == []
