"""One embedded engine, one gateway and one Chromium, all in the tests' loop."""

import asyncio
from collections import defaultdict
from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect

import parl
from parl.testing import ScriptedModel
from scripts.install_tools import CHROMIUM
from tests.harness.waiting import PATIENCE_S
from tests.services.gateway.inloop import gateway_on
from tests.services.gateway_dashboard.screen import Screen


def shop():
    app, paid, gates = parl.App("shop"), [], defaultdict(asyncio.Event)

    @app.tool(idempotent=True)
    async def echo(value=None):
        return value

    @app.tool(idempotent=True, timeout_ms=120_000)
    async def gate(name: str):
        await gates[name].wait()

    @app.tool(idempotent=True, timeout_ms=120_000, max_concurrency=1)
    async def door(name: str):
        await gates[name].wait()

    @app.tool(idempotent=True, retries=0)
    async def refuse(why: str):
        raise parl.PermanentError(why)

    @app.tool(idempotent=True, backoff_ms=20, secret=["key"])
    async def flaky(context: parl.Context, key: str = ""):
        if context.attempt < 3:
            raise OSError(f"busy {context.attempt} {key}")
        return "at last"

    @app.tool(idempotent=True, retries=22, backoff_ms=0)
    async def stubborn(context: parl.Context):
        if context.attempt < 23:
            raise parl.NotApplied("not yet")

    @app.tool(idempotent=True, retries=0)
    async def broken():
        raise OSError("it is down")

    @app.tool(idempotent=False, approval=True, secret=["card"])
    async def pay(cents: int, card: str = ""):
        paid.append((cents, card))
        return f"paid with {card}"

    @app.tool(idempotent=False, lock="box")
    async def ship(box: int, lost: bool = False):
        if lost:
            raise OSError("the line dropped")

    @app.tool(idempotent=False, on_unknown="wait")
    async def wire():
        raise OSError("the line dropped")

    @app.agent
    async def listen():
        await parl.receive("manager")

    return app, paid, gates


@pytest.fixture(scope="package")
async def engine():
    app, paid, gates = shop()
    settings = {"data_dir": ":memory:", "dag_max_depth": 2000, "embedder": "local"}
    settings |= {"breaker_open_ms": 600_000}
    async with (
        ScriptedModel() as model,
        parl.connect(app, **settings, **model.settings) as client,
        gateway_on(client, embedder="local", **model.settings) as gateway,
    ):
        yield SimpleNamespace(client=client, url=gateway.url, model=model, paid=paid, gates=gates)


@pytest.fixture(scope="package")
async def browser():
    expect.set_options(timeout=PATIENCE_S * 1000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM.require())


@pytest.fixture(scope="package")
async def tab(browser):
    """Shared, since a new one takes longer than most tests do."""
    page = await browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(PATIENCE_S * 1000)
    return page


@pytest.fixture
async def screen(tab, engine):
    """Every test also shows that no script failed, and that no request left the origin."""
    with Screen(tab, engine.url) as screen:
        yield screen
    assert (screen.faults, screen.strays) == ([], [])
