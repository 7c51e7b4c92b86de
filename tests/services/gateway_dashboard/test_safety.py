"""Others' text stays text, secrets stay masked, and a token stays in its tab."""

import json

import pytest
from playwright.async_api import expect

from tests.services.gateway.inloop import SECRET, gateway_on, token

MARKUP = '<img src="/planted" onerror="document.title=1"><script>document.title=1</script>'


async def test_markup_is_shown_as_text(engine, screen):
    text = json.dumps(MARKUP)
    plan = f"1. echo({text})\n2. refuse($1)\n3. echo('pay \u202e001')"
    outcome = await engine.client.run(plan=plan, request_id=f"{MARKUP} #?&%/é")
    await screen.open("runs", status="FAILED")
    await expect(screen.rows.first).to_contain_text(f"Error: {MARKUP}")
    await expect(screen.page.locator("main :is(img, script)")).to_have_count(0)
    await screen.rows.first.get_by_role("link", name=outcome.request_id).click()
    await screen.says(MARKUP)
    await screen.timeline.press("Home")
    await expect(screen.block("Result")).to_have_text(MARKUP)
    await expect(screen.page.locator("main :is(img, script)")).to_have_count(0)
    await screen.press("End")
    await expect(screen.block("Result")).to_have_text("pay \\u{202e}001")


async def test_the_browser_is_told_to_refuse_markup_and_other_origins(screen):
    response = await screen.page.request.get(screen.url)
    policy = dict(
        part.split(" ", 1) for part in response.headers["content-security-policy"].split("; ")
    )
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}
    again = {"If-None-Match": response.headers["etag"]}
    assert (await screen.page.request.get(screen.url, headers=again)).status == 304
    assert (await screen.page.request.get(f"{screen.url}/static/..%2F__init__.py")).status == 404


async def test_a_long_result_comes_a_page_at_a_time(engine, screen):
    await screen.show(await engine.client.run(plan=f'1. echo("{"word " * 6000}the end")'))
    await expect(screen.block("Result")).not_to_contain_text("the end")
    await screen.click("Show more (10,007 characters left)", screen.details)
    await expect(screen.block("Result")).to_contain_text("the end")


async def test_secret_arguments_stay_masked_and_are_approved_all_the_same(engine, screen):
    run = await engine.client.submit(plan='1. flaky("k-998877")\n2. pay(9, "4242-4242") after $1')
    await screen.show(run)
    await screen.click("Approve")
    await expect(screen.dialog).to_contain_text('"card": "***"')
    await screen.dialog.get_by_text("Change the arguments").click()
    await screen.dialog.get_by_label("The arguments").fill('{"cents": 8, "card": "***"}')
    await screen.confirm("Approve")
    await screen.timeline.press("End")
    await expect(screen.block("Result")).to_have_text("paid with ***")
    assert "4242-4242" not in await screen.page.content()
    await screen.timeline.press("Home")
    await expect(screen.details).to_contain_text("busy 1 ***")
    assert "k-998877" not in await screen.page.content()
    assert (8, "4242-4242") in engine.paid


async def test_a_token_is_asked_for_and_decides_what_is_seen_and_offered(engine, screen):
    run = await engine.client.submit(plan="1. pay(8)", tenant="acme")
    page, reader = screen.page, token("acme", "read")

    async with gateway_on(engine.client, jwt_secret=SECRET) as gateway:
        screen.url = gateway.url
        await screen.open("run", id=run.request_id)
        await screen.sign_in(token(exp=1))
        await expect(screen.dialog.get_by_role("alert")).to_contain_text("expired")
        await screen.sign_in(reader)
        await screen.says("for approval")
        await page.reload()
        await expect(screen.diagnosis.get_by_role("button", name="Approve")).to_be_disabled()
        await expect(page.get_by_role("button", name="New run")).to_have_count(0)
        kept = "[Object.values(sessionStorage), Object.values(localStorage), document.cookie]"
        in_tab, lasting, cookies = await page.evaluate(kept)
        assert (in_tab, reader in lasting, cookies) == ([reader], False, "")

        await screen.click("Sign out")
        await expect(screen.diagnosis).to_have_count(0)
        assert await page.evaluate("sessionStorage.length") == 0
        await screen.sign_in(token("other"))
        await expect(page.get_by_role("alert")).to_contain_text(run.request_id)
    await expect(page.get_by_role("alert")).to_contain_text("the gateway can't be reached")
    await run.cancel()


@pytest.mark.parametrize("leaving", ["signs out", "is refused"])
async def test_a_draft_does_not_pass_to_the_next_tenant(engine, screen, leaving):
    async with gateway_on(engine.client, jwt_secret=SECRET) as gateway:
        screen.url, draft = gateway.url, screen.dialog.get_by_label("The plan")
        await screen.open("agents")
        await screen.sign_in(token("acme"))
        await screen.new_run()
        await draft.fill("1. pay(1, 'acme')")
        await screen.confirm("Close")
        if leaving == "signs out":
            await screen.click("Sign out")
        else:
            await screen.page.evaluate("t => sessionStorage.setItem('parl.token', t)", token(exp=1))
            await screen.open("tools")
        await screen.sign_in(token("other"))
        await screen.new_run()
        await expect(draft).to_have_value("")


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_text_stands_out_in_the_systems_theme_and_in_the_other(engine, screen, scheme):
    async def luminance(part):
        colour = await screen.page.evaluate(f"getComputedStyle(document.body).{part}")
        return sum(json.loads(f"[{colour[4:-1]}]")) / 765

    await screen.page.emulate_media(color_scheme=scheme)
    await screen.open("agents")
    for is_light in (scheme == "light", scheme != "light"):
        contrast = await luminance("backgroundColor") - await luminance("color")
        assert (contrast if is_light else -contrast) > 0.7
        await screen.click("Theme")
