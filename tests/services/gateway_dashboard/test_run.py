"""One run's page: the diagnosis, the graph, the timeline and a step's details."""

import asyncio
import re

import pytest
from playwright.async_api import expect

import parl
from parl_infra.tasks import now_ms
from tests.harness.waiting import reaches, until
from tests.services.gateway.inloop import gateway_on
from tests.services.gateway_dashboard.shop import shop
from tests.system.crashes.test_outages import stay_down


async def test_it_leads_with_the_step_that_failed_the_run(engine, screen):
    plan = '1. gate("first")\n2. refuse("late") after $1\n3. refuse("sold out")\n4. echo($3)'
    run = await engine.client.submit(plan=plan)
    await reaches(run, 3, "FAILED")
    await screen.show(run)
    engine.gates["first"].set()
    await screen.says(re.compile(r"Step 3 \(refuse\) failed the run: .*sold out"))
    await screen.selects(3)
    await expect(screen.block("Error")).to_contain_text("sold out")
    await expect(screen.block("Arguments")).to_contain_text('"why": "sold out"')
    await screen.click("4 echo", screen.details)
    await expect(screen.block("Why")).to_contain_text("step 3 (refuse) failed")


async def test_a_failure_that_was_tolerated_is_not_the_one_that_is_named(engine, screen):
    plan = '1. refuse("minor")\n2. echo(optional($1, 0))\n3. refuse("fatal") after $2'
    await screen.show(await engine.client.run(plan=plan))
    await screen.says(re.compile(r"Step 3 \(refuse\) failed the run: .*fatal"))


async def test_a_write_whose_undo_failed_leads_the_page_and_is_marked_in_the_list(engine, screen):
    outcome = await engine.client.run(plan='1. book("stuck")\n2. refuse($1)')
    await screen.open("runs", tool="unbook", status="FAILED")
    await expect(screen.rows.first).to_contain_text(f"not undone{outcome.request_id}")
    await screen.show(outcome)
    await screen.says(re.compile(r"Step 1 \(book\) still stands: .*the guest has arrived"))
    await expect(
        screen.graph.get_by_role("option", name="Step 1, book, not undone")
    ).to_be_visible()


async def test_a_plan_error_is_shown_though_there_is_no_step(engine, screen):
    await screen.show(await engine.client.run(plan="1. ecko(1)"))
    await screen.says(re.compile("Failed after .*ecko"))
    await expect(screen.graph).to_be_hidden()


async def test_time_in_a_queue_is_told_from_time_in_the_tool(engine, screen):
    await engine.client.submit(plan='1. door("door")')
    await until(lambda: "door" in engine.gates)
    engine.gates["open"].set()
    run = await engine.client.submit(plan='1. echo(1)\n2. echo(2)\n3. door("open") after $1')
    await reaches(run, 2, "SUCCESS")
    await screen.show(run)
    await screen.says(re.compile(r"Running for .*% of it with step 3 \(door\) queued or"))
    opened_at = now_ms()
    engine.gates["door"].set()
    await screen.took(3, "queue")
    await expect(screen.phase(3, "run")).to_be_visible()
    [queue] = [p for p in (await run.diagnose()).spent if (p.step, p.kind) == (3, "queue")]
    assert queue.start < opened_at <= queue.end
    await screen.page.get_by_label("Show", exact=True).select_option("Critical path")
    await expect(screen.timeline.get_by_role("option")).to_have_text(
        [re.compile("1 echo"), re.compile("3 door")]
    )


async def test_the_time_that_the_engine_was_down_is_an_outage_and_no_queue(screen, tmp_path):
    app, _, gates = shop()
    async with parl.connect(app, data_dir=tmp_path) as client:
        await reaches(await client.submit(plan='1. gate("up")', request_id="r"), 1, "RUNNING")
    await stay_down()
    gates["up"].set()
    async with parl.connect(app, data_dir=tmp_path) as client, gateway_on(client) as gateway:
        screen.url = gateway.url
        await screen.show(await (await client.get("r")).result())
        await expect(screen.diagnosis).to_contain_text("An outage of the engine held it up")
        await expect(screen.phase(1, "outage")).to_be_visible()


async def test_each_attempt_is_shown_with_its_error(engine, screen):
    await screen.show(await engine.client.run(plan="1. flaky()"))
    await expect(screen.phase(1, "backoff")).to_have_count(2)
    attempts = screen.details.get_by_role("table", name="Attempts").locator("td:last-child")
    await expect(attempts).to_contain_text(["busy 1", "busy 2", "success"])
    await expect(screen.block("Result")).to_have_text("at last")


async def test_it_follows_a_plan_and_an_answer_as_they_stream(engine, screen):
    rest, end = asyncio.Event(), asyncio.Event()
    engine.model.says("1. ship(1)\n2. echo(2)\n", rest, "3. echo($2)\n")
    engine.model.says("It is on ", end, "its way.")
    run = await engine.client.submit("Ship box 1")
    await screen.show(run)
    await expect(screen.graph.get_by_role("option")).to_have_count(2)
    await expect(screen.phase(1, "held")).to_be_visible()
    await screen.says("waiting for the plan")
    rest.set()
    await expect(screen.page.get_by_role("group", name="Answer so far")).to_have_text("It is on")
    end.set()
    answer = screen.page.get_by_role("group", name="Answer", exact=True)
    await expect(answer).to_have_text("It is on its way.")
    await expect(screen.graph.get_by_role("option")).to_have_count(3)
    await expect(screen.phase(1, "held")).to_be_visible()
    await expect(screen.phase(3, "held")).to_have_count(0)


async def test_each_kind_of_edge_is_drawn_its_own_way(engine, screen):
    plan = "9. echo(7)\n2. echo(true)\n5. if $2: ship($9)"
    await screen.show(await engine.client.run(plan=plan))
    dashes = set()
    for kind in ("data", "control", "resource"):
        edge = screen.graph.locator(f".edge.{kind}")
        assert (await edge.get_attribute("d")).count("M") == 1
        # In one go, as the graph may be drawn anew, and an edge that is gone has no style.
        dashes.add(await edge.evaluate_all("([edge]) => getComputedStyle(edge).strokeDasharray"))
    assert len(dashes) == 3
    await expect(screen.graph.get_by_role("img", name="lock box 7")).to_be_visible()
    await screen.graph.get_by_role("option", name="Step 9").click()
    await screen.selects(9)
    await expect(screen.graph).to_be_focused()


async def test_a_loops_items_and_nested_calls_open_in_place(engine, screen):
    plan = f"1. for $n in {list(range(60))}: echo([$n, 'x'])\n2. echo(echo('inner'))"
    await screen.show(await engine.client.run(plan=plan))
    await screen.timeline.get_by_role("option", name="Step 1,").click()
    await expect(screen.timeline).to_be_focused()
    await screen.click("10 more…")
    await screen.details.get_by_text("item 59").click()
    await expect(screen.block("Arguments")).to_contain_text("59")
    await screen.press("Escape")
    await screen.press("ArrowDown")
    await screen.details.get_by_text("nested echo").click()
    await expect(screen.block("Result")).to_have_text(["inner", "inner"])


@pytest.mark.parametrize("source", [lambda n: 1, lambda n: n - 1], ids=["wide", "deep"])
async def test_any_of_1500_steps_can_be_reached_and_few_are_drawn(engine, screen, source):
    lines = ["1. echo(0)", *(f"{n}. echo(${source(n)})" for n in range(2, 1501))]
    await screen.show(await engine.client.run(plan="\n".join(lines)))
    await screen.press("/")
    await screen.page.keyboard.type("777\n")
    await screen.selects(777)
    await expect(screen.graph.get_by_role("option", selected=True)).to_be_in_viewport()
    await screen.page.get_by_label("Find a step").clear()
    await screen.timeline.press("End")
    await screen.selects(1500)
    await expect(screen.timeline.get_by_role("option", selected=True)).to_be_in_viewport()
    assert await screen.page.locator("main *").count() < 1500
    await screen.graph.press("ArrowLeft")
    await screen.selects(source(1500))
    await screen.press("0")
    blocks = screen.graph.locator(".blocks")
    assert (await blocks.get_attribute("d")).count("M") == 1500
    # It goes on fitting, as when a step's details arrive and take some of the width.
    narrow = """view => new Promise(done => {
      view.parentElement.style.width = "300px";
      requestAnimationFrame(() => requestAnimationFrame(done));
    })"""
    await screen.graph.evaluate(narrow)
    assert (await blocks.get_attribute("d")).count("M") == 1500


async def test_a_run_that_does_not_exist_says_so(screen):
    await screen.open("run", id="nothing")
    await expect(screen.page.get_by_role("alert")).to_contain_text("nothing")


async def test_a_plan_that_was_repaired_and_then_replanned_shows_the_steps_that_count(
    engine, screen
):
    engine.model.says("1. echo(1)\n7. ecko(1)\n")
    engine.model.says("1. echo(1)\n")
    engine.model.says("Replan: more is needed\n2. echo(2)\n3. finish($2)")
    await screen.show(await engine.client.run("Count to two"))
    await expect(screen.graph.get_by_role("option")).to_have_text([re.compile(" echo")] * 2)
    await expect(screen.page.get_by_role("definition").last).to_contain_text("3 calls")
    await expect(screen.graph.locator(".edge.control")).to_have_count(1)
    await expect(screen.timeline.get_by_role("option", name="critical path")).to_have_count(2)


async def test_a_python_plan_shows_its_source_and_a_step_marks_its_line(screen):
    code = "a = echo('<b>')\n\nfor n in (1, 2):\n    ship(n)\nprint(a)"
    await screen.open("agents")
    await screen.new_run()
    await screen.dialog.get_by_label("Python", exact=True).check()
    await screen.dialog.get_by_label("The program").fill(code)
    await screen.confirm("Submit")
    await expect(screen.page.get_by_role("group", name="program printed")).to_have_text("<b>")
    await screen.says("Took")
    source = screen.page.get_by_role("list", name="Source")
    await expect(source.get_by_role("listitem")).to_have_text(code.split("\n"))
    await screen.timeline.press("Home")
    await expect(source.locator("[aria-current]")).to_have_text("a = echo('<b>')")
    for number in (2, 3):
        await source.get_by_text("ship(n)").click()
        await screen.selects(number)
    await expect(source.locator("[aria-current]")).to_have_text("ship(n)")


async def test_a_call_that_is_tried_very_often_keeps_its_first_attempts_and_its_last(
    engine, screen
):
    await screen.show(await engine.client.run(plan="1. stubborn()"))
    numbers = screen.details.get_by_role("table", name="Attempts").locator("td:first-child")
    await expect(numbers).to_have_text([*map(str, range(1, 20)), "23"])


async def test_the_selected_step_is_in_the_address_but_never_drags_the_user_back(engine, screen):
    await screen.show(await engine.client.run(plan="1. echo(1)\n2. echo($1)"))
    await screen.timeline.press("Home")
    await expect(screen.page).to_have_url(re.compile("step=1$"))
    late = """async () => {
      const { remember } = await import("./static/links.js");
      location.hash = "#/agents";
      remember("#/runs", new AbortController().signal);
      return location.hash;
    }"""
    assert await screen.page.evaluate(late) == "#/agents"
