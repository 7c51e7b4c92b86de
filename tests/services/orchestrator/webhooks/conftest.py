import pytest

from tests.services.orchestrator.webhooks.support import SECRET, Receiver


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
def shop(app):
    @app.tool(idempotent=True, retries=0)
    async def fine():
        return 1

    @app.tool(idempotent=True, retries=0)
    async def broken():
        raise ValueError("out of stock")

    @app.tool(idempotent=False, approval=True)
    async def pay(cents: int):
        return cents

    @app.tool(idempotent=False)
    async def charge():
        raise TimeoutError("no reply")

    @app.tool(idempotent=False, approval=True, secret=["pin"])
    async def unlock(pin: str):
        raise ValueError(f"{pin} is wrong")

    return app
