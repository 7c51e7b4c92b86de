"""Submitting, approving, denying, cancelling and settling."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.harness.waiting import reaches, until


async def tab_to(screen, target):
    for _ in range(30):
        await screen.press("Tab")
        if await target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


async def test_a_plan_is_submitted_read_and_approved_by_keyboard_alone(engine, screen):
    await screen.open("tools")
    await expect(screen.page.get_by_role("button", name="New run")).to_be_visible()
    await screen.press("n")
    await screen.press("Shift+Tab")
    await screen.press("ArrowRight")  # From a question to a plan.
    await screen.press("Tab")
    await screen.page.keyboard.insert_text("1. echo(12345678901234567891)\n2. pay($1)")
    await screen.press("Control+Enter")
    await screen.says(re.compile(r"Step 2 \(pay\) has waited .* for approval"))
    await tab_to(screen, screen.graph)
    for key, number in (("ArrowLeft", 1), ("ArrowRight", 2)):
        await screen.press(key)
        await screen.selects(number)
    for key in ("Enter", "Tab", "Enter"):
        await screen.press(key)
    await expect(screen.dialog).to_contain_text('"cents": 12345678901234567891')
    await tab_to(screen, screen.dialog.get_by_role("button", name="Approve"))
    await screen.press("Enter")
    await screen.took(2, "approval")
    assert (12345678901234567891, "") in engine.paid


async def test_a_question_is_asked_and_a_bad_request_stays_in_the_box(engine, screen):
    await screen.open("runs")
    await screen.new_run()
    await screen.dialog.get_by_label("Question", exact=True).check()
    await screen.dialog.get_by_label("The question").fill("  ")
    await screen.click("Submit", screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("question")
    engine.model.says('1. finish("Oslo")')
    await screen.dialog.get_by_label("The question").fill("Where is it cold?")
    await screen.confirm("Submit")
    await expect(screen.page.get_by_role("group", name="Answer", exact=True)).to_have_text("Oslo")


async def test_each_waiting_step_gets_its_own_decision(engine, screen):
    run = await engine.client.submit(plan="1. pay(101)\n2. pay(102)")
    await screen.show(run)
    await screen.click("Deny", screen.diagnosis)
    await screen.dialog.get_by_label("Reason").fill("too much")
    await screen.confirm("Deny")
    await screen.says("Step 2 (pay)")
    await screen.click("Approve", screen.diagnosis)
    await screen.confirm("Approve")
    steps = (await run.result()).steps
    assert (steps[1].error, steps[2].status) == ("denied: too much", "SUCCESS")


async def test_an_approval_that_comes_too_late_says_so(engine, screen):
    run = await engine.client.submit(plan="1. pay(103)")
    await screen.show(run)
    await screen.click("Approve")
    await run.deny(1)
    await run.result()
    await screen.click("Approve", screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("is not waiting")
    await screen.press("Escape")
    assert (103, "") not in engine.paid


async def test_a_run_whose_reply_was_lost_is_not_made_twice(engine, screen):
    async def lose_reply(route):
        await route.fetch()
        await route.abort()

    async def made():
        return len(await engine.client.runs(tool="ship", limit=999))

    before = await made()
    await screen.open("agents")
    await screen.page.route("**/runs", lose_reply, times=1)
    await screen.new_run()
    await screen.dialog.get_by_label("Plan", exact=True).check()
    await screen.dialog.get_by_label("The plan").fill("1. ship(404)")
    await screen.click("Submit", screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("can't be reached")
    await screen.confirm("Close")
    for count in (1, 2):  # Once it has had its reply, the same text is a new request.
        await screen.new_run()
        await screen.confirm("Submit")
        assert await made() == before + count


async def test_only_the_user_picks_the_agent(screen):
    await screen.open("tools")
    await screen.new_run()
    await screen.dialog.get_by_label("Agent", exact=True).check()
    which = screen.dialog.get_by_label("Which agent")
    await which.select_option("reserve")
    await screen.confirm("Close")
    await screen.new_run()
    await expect(which.get_by_role("option", name="listen")).to_be_attached()
    await expect(which).to_have_value("reserve")
    await screen.confirm("Close")


async def test_a_cancel_lists_what_it_undoes_and_the_run_shows_it_happening(engine, screen):
    run = await engine.client.submit(plan='1. book("slow")\n2. ship(3)\n3. pay(1) after $1, $2')
    await reaches(run, 3, "WAITING")
    await screen.show(run)
    await screen.click("Cancel run")
    await expect(screen.listed("are undone")).to_have_text(
        'step 1: book {"room":"slow"}, by unbook'
    )
    await expect(screen.listed("stay")).to_have_text('step 2: ship {"box":3}')
    await screen.confirm("Cancel run")
    await screen.says("The run is being cancelled: it is undoing step 1 (book).")
    await screen.open("runs", tool="book")
    await expect(screen.rows.first).to_contain_text(f"cancelling{run.request_id}")
    engine.gates["unbook"].set()
    await screen.show(run)
    await screen.says("Cancelled after")


@pytest.mark.parametrize("action", ["Cancel run", "Deny"])
async def test_a_write_that_the_dialog_did_not_list_is_not_undone_until_it_has(
    engine, screen, action
):
    plan = f'1. pay(1)\n2. gate("{action}")\n3. book("unseen") after $2'
    run = await engine.client.submit(plan=plan)
    await reaches(run, 1, "WAITING")
    await screen.show(run)
    await screen.click(action)
    await expect(screen.dialog).to_contain_text("Nothing would be undone")
    engine.gates[action].set()
    await reaches(run, 3, "SUCCESS")
    await screen.click(action, screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("have changed since")
    await expect(screen.listed("are undone")).to_contain_text('book {"room":"unseen"}')
    assert (await run.status()).steps[1].status == "WAITING"
    await screen.confirm(action)
    assert (await run.result()).steps[3].status == "UNDONE"


async def test_a_run_that_keeps_writing_can_be_cancelled_all_the_same(engine, screen):
    lines = [f'{n}. gate("more {n}")\n{n + 1}. book("{n}") after ${n}' for n in (1, 3, 5)]
    run = await engine.client.submit(plan="\n".join(lines))
    await screen.show(run)
    await screen.click("Cancel run")
    await expect(screen.dialog).to_contain_text("Nothing would be undone")
    engine.gates["more 1"].set()
    await reaches(run, 2, "SUCCESS")
    await screen.click("Cancel run", screen.dialog)
    await screen.dialog.get_by_label("Even if it has made other writes").check()
    engine.gates["more 3"].set()
    await reaches(run, 4, "SUCCESS")
    await screen.confirm("Cancel run")
    assert (await run.result()).steps[4].status == "UNDONE"


@pytest.mark.parametrize("action", ["Approve", "Deny"])
async def test_a_decision_does_not_pass_to_the_step_that_a_repair_gave_its_number(
    engine, screen, action
):
    async def waits_again():
        step = (await run.status()).steps.get(1)
        return step and (step.tool, step.status) == ("spend_funds", "WAITING")

    goes_wrong = asyncio.Event()
    engine.model.says("1. reserve_funds(9)\n2. echo(1)\n", goes_wrong, "3. ecko(1)\n")
    engine.model.says("1. spend_funds(9)\n2. echo(1)\n3. echo(2)\n")
    run = await engine.client.submit("Go")
    await screen.show(run)
    await screen.click(action)
    await expect(screen.dialog.locator("[data-loading]")).to_have_count(0)
    goes_wrong.set()
    await until(waits_again)
    await screen.click(action, screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("that was shown")
    await screen.confirm("Close")
    assert (await run.status()).steps[1].status == "WAITING"
    await run.cancel()


async def test_a_denial_lists_what_it_may_undo_even_in_the_run_above(engine, screen):
    run = await engine.client.submit(plan='1. book("above")\n2. reserve() after $1')
    await reaches(run, 2, "RUNNING")
    await screen.show(run)
    await screen.details.get_by_role("link").click()
    await screen.click("Deny")
    listed = screen.listed("If the run fails, these are undone")
    await expect(listed).to_contain_text('step 1: book {"room":"by the child"}, by unbook')
    await expect(listed).to_contain_text(f'step 1 of run {run.request_id}: book {{"room":"above"}}')
    await expect(listed).to_contain_text(re.compile("if that run fails too$"))
    await screen.confirm("Deny")
    assert (await run.result()).steps[1].status == "UNDONE"


async def test_an_undo_in_doubt_is_settled_as_an_undo(engine, screen):
    await screen.show(await engine.client.run(plan='1. book("lost")\n2. refuse($1)'))
    await screen.click("Settle")
    await expect(screen.dialog.get_by_role("heading").first).to_contain_text("the undo of step 1")
    await screen.dialog.get_by_label("The undo happened").check()
    await screen.confirm("Settle")
    await screen.says("The undo of step 1 (book) was in doubt, and is settled: it happened.")
    await expect(screen.graph.get_by_role("option", name="Step 1, book, undone")).to_be_visible()


@pytest.mark.parametrize(("found", "calls"), [("The undo happened", 1), ("still stands", 0)])
async def test_a_finished_childs_undo_is_settled_and_a_rerun_repeats_it_only_if_undone(
    engine, screen, found, calls
):
    run = await engine.client.submit(plan="1. lodge()\n2. pay(31) after $1")
    await reaches(run, 2, "WAITING")
    await run.cancel()
    await screen.open("waiting")
    card = screen.page.get_by_role("region", name=run.request_id)
    await screen.click("Settle", card)
    await expect(screen.dialog).to_contain_text("Find out whether unbook then undid it")
    await expect(screen.dialog).to_contain_text('"room": "lost"')
    await screen.dialog.get_by_label(found).check()
    await screen.confirm("Settle")
    await expect(card).to_have_count(0)
    await screen.show(run)
    await screen.click("Run the rest")
    await screen.confirm("Run the rest")
    await screen.click("Approve")
    await screen.confirm("Approve")
    outcome = await (await engine.client.rerun(run)).result()
    assert (outcome.status, int(outcome.steps[1].run is not None)) == ("SUCCESS", calls)


async def test_a_step_in_doubt_is_settled_and_the_rest_is_run(engine, screen):
    run = await engine.client.submit(plan="1. ship(5, lost=true)\n2. echo($1.id)")
    await screen.show(await run.result())
    await screen.says("Step 1 (ship) may or may not have happened: OSError: the line dropped")
    await screen.click("Settle")
    await screen.dialog.get_by_label("It happened", exact=True).check()
    await screen.click("Settle", screen.dialog)
    await expect(screen.dialog.locator("textarea:invalid")).to_be_focused()
    await screen.dialog.get_by_label("Its result").fill("{oops")
    await screen.click("Settle", screen.dialog)
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("the result is not JSON")
    await screen.dialog.get_by_label("Its result").fill('{"id": 12345678901234567891}')
    await screen.dialog.get_by_label("Note").fill("the depot has it")
    await screen.confirm("Settle")
    await screen.says("Step 1 (ship) was in doubt, and is settled: it happened")
    step = (await run.status()).steps[1]
    assert (step.output, step.settled) == ({"id": 12345678901234567891}, "the depot has it")
    await screen.click("Run the rest")
    await expect(screen.listed("Steps to run")).to_have_text("2. echo")
    elsewhere = await engine.client.rerun(run)  # From another tab.
    await screen.confirm("Run the rest")
    answer = screen.page.get_by_role("group", name="Answer", exact=True)
    await expect(answer).to_have_text("12345678901234567891")
    second = await screen.page.get_by_role("heading", level=1).inner_text()
    assert second == elsewhere.request_id
    await screen.diagnosis.get_by_role("link", name=run.request_id, exact=True).click()
    await expect(screen.diagnosis.get_by_role("link", name=second)).to_be_visible()
    await expect(screen.page.get_by_role("button", name="Run the rest")).to_have_count(0)


async def test_the_item_of_a_loop_that_is_in_doubt_is_settled(engine, screen):
    run = await engine.client.submit(plan="1. for $lost in [false, true]: ship(6, lost=$lost)")
    await screen.show(await run.result())
    await screen.click("Settle")
    await expect(screen.dialog).to_contain_text("step 1, item 1")
    await screen.dialog.get_by_label("It did not happen").check()
    await screen.confirm("Settle")
    await screen.says("is settled: it did not happen")
    assert (await run.status()).steps[1].items[1].status == "FAILED"


async def test_a_step_that_waits_for_a_message_says_so_and_is_sent_it(engine, screen):
    run = await engine.client.submit(agent="listen")
    await screen.show(run)
    await screen.says("Step 1 waits for the message manager.")
    await expect(screen.page.get_by_role("button", name="Approve")).to_have_count(0)
    await screen.click("Send", screen.diagnosis)
    await screen.dialog.get_by_label("Its value").fill('{"ok": true}')
    await screen.confirm("Send")
    assert (await run.result()).answer == {"ok": True}
    await screen.took(1, "message")


async def test_a_question_is_answered_and_a_waiting_write_is_settled(engine, screen):
    run = await engine.client.submit(plan='1. ask_user("<b>Go?</b>", [1, 2])\n2. wire() after $1')
    await screen.show(run)
    await screen.says("Step 1 asks: <b>Go?</b>")
    await expect(screen.page.get_by_role("button", name="Approve")).to_have_count(0)
    await screen.click("Answer")
    await screen.dialog.get_by_label("2", exact=True).check()
    await screen.confirm("Answer")
    await screen.says(re.compile(r"Step 2 \(wire\) is in doubt, and the run waits"))
    await screen.click("Settle")
    await screen.dialog.get_by_role("radio", name="It happened").check()
    await screen.dialog.get_by_label("Its result").fill("null")
    await screen.confirm("Settle")
    outcome = await run.result()
    assert (outcome.status, outcome.steps[1].output) == ("SUCCESS", 2)
