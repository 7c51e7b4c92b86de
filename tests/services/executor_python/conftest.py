import pytest

import parl


@pytest.fixture
def call(app):
    """Runs one call, and gives the run's outcome."""

    async def call(text, **settings):
        async with parl.connect(app, data_dir=":memory:", **settings) as client:
            return await client.run(plan=f"1. {text}\n2. finish($1)", request_id="r", tenant="t")

    return call
