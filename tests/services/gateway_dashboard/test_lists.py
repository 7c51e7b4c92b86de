"""The views of many runs, of tools and of agents."""

import asyncio
import json
import re

from playwright.async_api import expect

from parl import listing
from parl.scheduler import Scheduler
from parl_infra.tasks import now_ms
from tests.guest.rust import rust_probe
from tests.harness.waiting import reaches, until
from tests.system.wasm_agents.intents import call, script


async def test_the_list_is_live_and_keeps_the_focus(engine, screen):
    run = await engine.client.submit(plan='1. gate("listed")', request_id="listed")
    await screen.open("runs", tool="gate")
    row = screen.rows.filter(has_text="listed")
    await expect(row).to_contain_text("running")
    await row.get_by_role("link").focus()
    engine.gates["listed"].set()
    await run.result()
    await engine.client.run(plan='1. gate("listed")', request_id="newer")
    await expect(screen.rows.first).to_contain_text("newer")
    await expect(row).to_contain_text("success")
    await screen.press("ArrowUp")
    await screen.press("Enter")
    await expect(screen.page.get_by_role("heading", level=1)).to_have_text("newer")


async def test_filters_and_pages_are_in_the_address(engine, screen):
    oldest = await engine.client.run(plan='1. refuse("the oldest")')
    await asyncio.gather(*(engine.client.run(plan='1. refuse("no")') for _ in range(50)))
    await engine.client.run(plan="1. echo(1)")
    await screen.open("runs", since=oldest.created_at)
    await expect(screen.rows.first).to_contain_text("success")
    await screen.page.get_by_label("Status").select_option("Failed")
    await expect(screen.rows.filter(has_text="Error: no")).to_have_count(50)
    await screen.page.get_by_role("link", name="Older").click()
    await expect(screen.rows.last).to_contain_text("the oldest")
    await expect(screen.page.get_by_label("Status")).to_have_value("FAILED")
    await screen.page.get_by_label("Tool", exact=True).fill("pay")
    await screen.press("Enter")
    await expect(screen.page.get_by_text("No run matches")).to_be_visible()


async def test_runs_that_need_a_person_are_found(engine, screen):
    waiting = await engine.client.submit(plan="1. pay(7)")
    await reaches(waiting, 1, "WAITING")
    doubtful = await engine.client.run(plan="1. ship(7, lost=true)")
    await screen.open("runs", status="UNKNOWN")
    await expect(screen.rows.first).to_contain_text(f"to settle{doubtful.request_id}")
    await screen.page.get_by_label("Status").select_option("Waiting")
    await expect(screen.rows.first).to_contain_text(waiting.request_id)
    await waiting.cancel()


async def test_a_run_is_found_by_what_it_was_about(engine, screen):
    for name, question in (("parrot", "Order seed for the parrot"), ("tax", "File my tax return")):
        engine.model.says("1. finish(1)")
        await engine.client.run(question, request_id=name)

    async def indexed():
        return "parrot" in [run.request_id for run in await engine.client.runs(like="parrot seed")]

    await until(indexed)
    await screen.open("runs", status="SUCCESS")
    await screen.page.get_by_label("Similar to").fill("parrot seed")
    await screen.press("Enter")
    await expect(screen.rows.first).to_contain_text("parrot")


async def test_a_tool_in_trouble_comes_first(engine, screen):
    await asyncio.gather(*(engine.client.run(plan="1. broken()") for _ in range(20)))
    await screen.open("tools")
    cells = screen.rows.first.get_by_role("cell")
    await expect(cells).to_contain_text(["broken", "open", "(100%)", re.compile(r"\d m?s")])


async def test_runs_that_a_breaker_turned_away_show_the_tools_own_error(engine, screen):
    await asyncio.gather(*(engine.client.run(plan="1. broken()") for _ in range(20)))
    late = await engine.client.run(plan="1. broken()")
    assert "breaker is open" in late.error and "it is down" not in late.error
    await screen.open("runs", tool="broken")
    await expect(screen.rows.first).to_contain_text(late.request_id)
    await expect(screen.rows.first).to_contain_text("broken: OSError: it is down (in run ")
    await screen.show(late)
    await screen.says(re.compile("it is down .*; then .*breaker is open"))


async def test_the_tool_filter_finds_a_fallback_and_with_failed_only_the_tools_failures(
    engine, screen
):
    run = await engine.client.run(plan="1. front()\n2. refuse($1)")
    for tool, status in (("spare", ""), ("refuse", "FAILED")):
        await screen.open("runs", tool=tool, status=status)
        await expect(screen.rows.first).to_contain_text(run.request_id)
    await screen.open("runs", tool="spare", status="FAILED")
    await expect(screen.page.get_by_text("No run matches")).to_be_visible()


async def test_an_agent_is_run_and_its_canary_rolled_back_once(engine, screen):
    for version in "01":
        await engine.client.deploy("probe", rust_probe(), version=version)
    await engine.client.deploy("probe", rust_probe(), version="2", weight=10)
    await screen.open("agents")
    await expect(screen.rows).to_contain_text(["210%", "190%", "0only if pinned"])
    await screen.click("Roll back")
    await screen.confirm("Roll back")
    await expect(screen.rows.nth(1)).to_contain_text("1100%")

    await engine.client.deploy("probe", version="2", weight=20)
    await expect(screen.rows.first).to_contain_text("220%")
    await screen.click("Roll back")
    await expect(screen.dialog).to_contain_text("Roll back probe to version 1?")
    await engine.client.rollback("probe")  # From another tab.
    await screen.click("Roll back", screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("has changed since")
    await screen.confirm("Close")
    assert (await engine.client.agents())["probe"].weights == {"1": 100}

    await screen.new_run()
    await screen.dialog.get_by_label("Agent", exact=True).check()
    await screen.dialog.get_by_label("Which agent").select_option("probe")
    intent = script(call("echo", value=1), call("flaky"))
    await screen.dialog.get_by_label("The intent").fill(json.dumps(intent))
    await screen.confirm("Submit")
    await expect(screen.page.get_by_role("img", name="Agent, 3 turns")).to_be_visible()
    await expect(screen.timeline.get_by_role("option", name="critical path")).to_have_count(2)


async def test_the_heatmap_has_a_row_for_each_depth_and_leads_to_its_runs(engine, screen):
    chain = "\n".join(["1. echo(0)", *(f"{n}. echo(${n - 1})" for n in range(2, 10))])
    await engine.client.run(plan="1. echo(0)")
    deep = await engine.client.run(plan=chain)
    await screen.open("latency")
    cell = screen.page.get_by_role("link", name=re.compile("Depth 9, .*: 1 run, median"))
    await cell.press("ArrowDown")
    await expect(screen.page.locator(":focus")).to_have_accessible_name(re.compile("Depth [1-8],"))
    await cell.press("Enter")
    await expect(screen.rows).to_contain_text([deep.request_id])
    await expect(screen.rows).to_have_count(1)


async def test_a_link_with_filters_finds_a_run_behind_many_others(engine, screen, monkeypatch):
    old = await engine.client.run(plan="1. echo(flaky())")
    await asyncio.gather(*(engine.client.run(plan="1. echo(1)") for _ in range(12)))
    monkeypatch.setattr(listing, "_BATCH", 4)
    monkeypatch.setattr(listing, "_MAX_READ", 4)
    await screen.open("runs", tool="flaky")
    await expect(screen.rows.first).to_contain_text(old.request_id)


async def test_a_thread_reads_as_a_conversation(engine, screen):
    for question, plan in (
        ("Hello?", '1. finish("Hi")'),
        ("Ship <it>", '1. ship(2)\n2. finish("Sent")'),
    ):
        engine.model.says(plan)
        last = await engine.client.run(question, thread="ida/1")
    await screen.show(last)
    await screen.page.get_by_role("link", name="Thread ida/1").click()
    said = screen.page.get_by_role("article").get_by_role("paragraph")
    await expect(said).to_have_text(["Hello?", "Hi", "Ship <it>", "Sent"])
    await screen.page.get_by_role("link", name="Open its run").last.click()
    await expect(screen.page.get_by_role("heading", level=1)).to_have_text(last.request_id)


async def test_a_schedule_shows_its_next_run_and_its_last(engine, screen):
    [version] = (await engine.client.agents())["new_year"].versions.values()
    await Scheduler(engine.client, "new_year", version).catch_up(now_ms() + 367 * 86_400_000)
    await screen.open("agents")
    card = screen.page.get_by_role("region", name="new_year")
    wanted = ["0 9 1 1 * (Europe/Oslo)", re.compile(r"0:00, in \d"), "success"]
    await expect(card.get_by_role("definition")).to_contain_text(wanted)
    await card.get_by_role("definition").get_by_role("link").click()
    await expect(screen.page.get_by_role("heading", level=1)).to_contain_text("new_year@")
    assert (await engine.client.schedules(tenant="acme"))["new_year"].last is None
