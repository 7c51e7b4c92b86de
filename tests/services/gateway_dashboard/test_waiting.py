"""The list of all that waits for a person, on a phone, on Kafka, and behind a provider's keys."""

from contextlib import asynccontextmanager

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from playwright.async_api import expect

import parl
from tests.harness.fleet import Fleet
from tests.harness.hosts import KafkaHost
from tests.harness.waiting import reaches
from tests.services.gateway.inloop import claims, gateway_on
from tests.services.gateway_dashboard.shop import shop

# The parts that reach past the window's edge, and are not in something that pans.
OUT_OF_SIGHT = """() => [...document.querySelectorAll("body *")]
  .filter((part) => part.getBoundingClientRect().right > innerWidth + 1)
  .filter((part) => !part.parentElement.closest(".graph, .source ol, .about, .id"))
  .map((part) => part.outerHTML.slice(0, 80))"""


@pytest.fixture
async def phone(screen):
    size = screen.page.viewport_size
    await screen.page.set_viewport_size({"width": 360, "height": 740})
    yield screen
    await screen.page.set_viewport_size(size)


@asynccontextmanager
async def behind_jwks(client, tenant):
    """Gives a gateway that trusts a provider's key, and a token of that provider's."""
    key, names = ec.generate_private_key(ec.SECP256R1()), {"iss": "https://id.test", "aud": "parl"}

    async def keys(request):
        return web.json_response(
            {"keys": [ECAlgorithm.to_jwk(key.public_key(), True) | {"kid": "k"}]}
        )

    provider = web.Application()
    provider.router.add_get("/keys", keys)
    async with TestServer(provider) as server:
        trust = {"jwt_issuer": names["iss"], "jwt_audience": names["aud"]}
        async with gateway_on(client, jwks_url=str(server.make_url("/keys")), **trust) as gateway:
            yield (
                gateway,
                jwt.encode(claims(tenant, sub="ida", **names), key, "ES256", {"kid": "k"}),
            )


async def test_on_kafka_each_wait_is_dealt_with_in_the_list(shared_fleet, screen):
    tenant = Fleet.new_app().name
    app, paid, _ = shop(tenant)
    plans = {"pay": "1. pay(900)", "ask": '1. ask_user("Which?")', "doubt": "1. ship(1, lost=true)"}
    async with (
        KafkaHost(shared_fleet).serve(app) as client,
        behind_jwks(client, tenant) as (gateway, token),
    ):
        runs = {
            id: await client.submit(plan=plans[id], request_id=id, tenant=tenant) for id in plans
        }
        agent = await client.submit(agent="listen", tenant=tenant)
        screen.url, cards = gateway.url, screen.page.get_by_role("region")
        await screen.open("waiting")
        await screen.sign_in(token)
        wanted = ["may or may not have happened", "asks: Which?", '{"cents":900}']
        await expect(cards).to_contain_text(wanted)
        await expect(cards).to_have_count(3)

        await screen.click("Approve")
        await screen.dialog.get_by_text("Change the arguments").click()
        await screen.dialog.get_by_label("The arguments").fill('{"cents": "lots"}')
        await screen.click("Approve", screen.dialog)
        await expect(screen.dialog.get_by_role("alert")).to_contain_text("do not fit")
        await screen.dialog.get_by_label("The arguments").fill('{"cents": 800}')
        await screen.confirm("Approve")
        await expect(cards).to_have_count(2)
        await screen.click("Answer")
        await screen.dialog.get_by_label("The answer").fill("the blue one")
        await screen.confirm("Answer")
        await expect(cards).to_have_count(1)
        await screen.click("Settle")
        await screen.dialog.get_by_label("It did not happen").check()
        await screen.confirm("Settle")
        await expect(screen.page.get_by_text("Nothing waits for a person")).to_be_visible()
        assert ((await runs["pay"].result()).steps[1].decided_by, paid) == ("ida", [(800, "")])
        assert (await runs["ask"].result()).answer == "the blue one"

        await screen.open("agents")
        card = screen.page.get_by_role("region", name="listen", exact=True)
        await card.get_by_role("link", name="What it waits for").click()
        await screen.click("Send")
        await screen.dialog.get_by_label("Its value").fill("7")
        await screen.confirm("Send")
        assert (await agent.result()).answer == 7
        late = {"name": "manager", "step": 1}
        path = f"/runs/{agent.request_id}/messages"
        assert "does not wait" in (await gateway.bearing(token).post(path, late)).refusal(409)

        await screen.show(runs["pay"])
        await screen.took(1, "approval")
        await screen.open("latency")
        await screen.page.get_by_role("link", name="Depth 1,").first.click()
        await expect(screen.rows.first).to_be_visible()


async def test_an_agent_whose_code_no_longer_fits_is_listed_and_cancelled(screen, tmp_path):
    app, cents = parl.App("changing"), [5]

    @app.tool(idempotent=False)
    async def charge(cents: int): ...

    @app.agent
    async def order():
        await charge(cents[0])
        await parl.receive("go")

    async with parl.connect(app, data_dir=tmp_path) as client:
        await reaches(await client.submit(agent="order", request_id="o-1"), 2, "WAITING")
    cents[0] = 6
    async with parl.connect(app, data_dir=tmp_path) as client, gateway_on(client) as gateway:
        screen.url, run = gateway.url, await client.get("o-1")
        await screen.show(run)
        await screen.click("Send message")
        await screen.dialog.get_by_label("Its name").fill("go")
        await screen.dialog.get_by_label("Its value").fill("null")
        await screen.confirm("Send")
        await reaches(await client.submit(plan='1. ask_user("?")', request_id=".."), 1, "WAITING")
        await screen.open("waiting")  # No address can hold that name, and the list still loads.
        card = screen.page.get_by_role("region", name="o-1")
        await expect(card).to_contain_text("The code of order does not fit this run")
        await screen.click("Cancel run", card)
        await screen.confirm("Cancel run")
        assert (await run.result()).status == "CANCELLED"


async def test_every_view_fits_a_phone(engine, phone):
    name, long = "a-long-name-" * 8, "x" * 300
    program = await engine.client.run(code=f'refuse("{long}")', thread=name)
    run = await engine.client.submit(code=f'book("{long}")\npay(77)', request_id=name, thread=name)
    await reaches(run, 2, "WAITING")
    views = {"runs": "tbody tr", "waiting": ".waits", "tools": "tbody tr", "agents": ".card"}
    views |= {"latency": ".heatmap", "thread": "article", "run": ".rows [role=option]"}
    for view, content in views.items():
        await phone.open(view, id=name)
        await expect(phone.page.locator(f"nav [href='#/{view}'][aria-current]")).to_have_count(
            int(view not in ("thread", "run"))
        )
        await expect(phone.page.locator(content).first).to_be_visible()
        assert (view, await phone.page.evaluate(OUT_OF_SIGHT)) == (view, [])
    await phone.show(program)
    await expect(phone.page.get_by_role("list", name="Source")).to_be_visible()
    assert await phone.page.evaluate(OUT_OF_SIGHT) == []
    await phone.show(run)
    for action in ("New run", "Approve", "Deny"):
        await phone.click(action)
        await expect(phone.dialog.locator("[data-loading]")).to_have_count(0)
        assert (action, await phone.page.evaluate(OUT_OF_SIGHT)) == (action, [])
        await phone.confirm("Close")
    await run.cancel()
