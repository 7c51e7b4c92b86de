"""One embedded engine, one gateway and one Chromium, all in the tests' loop."""

from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect

import parl
from parl.testing import ScriptedModel
from scripts.install_tools import CHROMIUM
from tests.harness.waiting import PATIENCE_S
from tests.services.gateway.inloop import gateway_on
from tests.services.gateway_dashboard.screen import Screen
from tests.services.gateway_dashboard.shop import shop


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
    if screen.url != engine.url:  # A later gateway may get this one's port, and so its storage.
        await tab.evaluate("sessionStorage.clear()")
        await tab.goto("about:blank")
    assert (screen.faults, screen.strays) == ([], [])
