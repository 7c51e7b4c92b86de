import pytest

from tests.services.executor_wasm.support import open_bench


@pytest.fixture
async def bench(tmp_path):
    async with open_bench(tmp_path / "snapshots") as bench:
        yield bench


@pytest.fixture
async def agents(bench):
    async with bench.host() as host:
        yield host


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of compiled modules."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "parl" / "compiled"
