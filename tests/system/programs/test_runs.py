"""A program's run: with a model, with people, and when it fails."""

import pytest

import parl
from parl.testing import CUT
from tests.harness.waiting import reaches, statuses


async def test_a_model_s_program_starts_reading_while_it_is_written(either):
    reply = ["```python\nr = read(1)\n", lambda: either.called(1), "finish(charge(r.n))\n```"]
    outcome = await either.ask(reply)
    assert (outcome.answer, outcome.usage.model_calls) == ({"receipt": 1}, 1)
    assert (outcome.language, outcome.agent) == ("python", None)
    assert "- trips.for_two(from_?: string | null, max_stops?: " in either.prompt(0)


async def test_without_finish_the_model_answers_from_what_the_program_showed(either):
    program = "rows = [read(i) for i in range(3)]\ncharge(4)\nprint(len(rows))\nrows[1].name"
    outcome = await either.ask(program, "It is name1.")
    assert (outcome.answer, outcome.printed) == ("It is name1.", "3\n")
    shown = either.prompt(1)
    assert 'printed "3\\n"' in shown and 'gave "name1"' in shown and "charge(n=4) returned" in shown
    assert "name2" not in shown


async def test_a_program_that_shows_nothing_leaves_the_model_its_results(engine):
    await engine.ask("r = read(2)", "Done.")
    assert "name2" in engine.prompt(1)


async def test_a_repaired_program_gets_its_results_again_and_repeats_no_write(either):
    start = "before = balance()\nx = charge(5)\nafter = balance()\n"
    outcome = await either.ask(f"{start}x['id']", f"{start}finish([before, after, x.receipt])")
    assert outcome.answer == [0, 5, 5]
    assert either.calls == [("balance", None), ("charge", 5), ("balance", None)]
    assert "line 4: KeyError: 'id'; its fields are: receipt" in either.prompt(1)
    assert "Do not write this line again: x['id']\n" in either.prompt(1)
    assert "- charge(n=5) returned" in either.prompt(1)


@pytest.mark.parametrize(
    ("repaired", "answer"),
    [
        ("charge(5)\nfinish(balance())", 5),
        ("finish(balance())", 5),
        ("charge(5)\nreserve(1)\ncharge(2)\nfinish(balance())", 7),
    ],
)
async def test_a_repaired_program_s_read_sees_the_writes_before_it(engine, repaired, answer):
    outcome = await engine.ask("balance()\ncharge(5)\nbalance()\n1 / 0", repaired)
    assert outcome.answer == answer


async def test_a_reworded_write_waits_for_approval(either):
    either.says("charge(5)\n1 / 0", "charge(5, 'cash')\nfinish('paid')")
    run = await either.client.submit("What now?")
    await reaches(run, 1, "WAITING")
    either.says("charge(5)\nfinish('paid once')")
    await run.deny(1)
    assert ((await run.result()).answer, either.writes) == ("paid once", [("charge", 5)])


async def test_a_write_that_failed_may_be_corrected_with_no_approval(engine):
    outcome = await engine.ask("reserve(1)\ncharge(-2)", "reserve(1)\ncharge(2)\nfinish('ok')")
    assert (outcome.answer, engine.writes) == ("ok", [("reserve", 1), ("charge", 2)])
    assert "line 2: charge failed: PermanentError: no such amount" in engine.prompt(1)


async def test_a_repair_that_only_drops_the_failed_write_is_undone(engine):
    rest = "reserve(2)\nfinish('ok')"
    outcome = await engine.ask(f"reserve(1)\ncharge(-2)\n{rest}", f"reserve(1)\n{rest}")
    assert (outcome.error_code, engine.writes[2:]) == (
        "step_failed",
        [("release", 2), ("release", 1)],
    )


async def test_a_program_that_cannot_be_repaired_is_undone(engine):
    outcome = await engine.ask(*["reserve(1)\n1 / 0"] * 3)
    assert outcome.error == "line 2: ZeroDivisionError: division by zero (after 2 repairs)"
    assert engine.writes == [("reserve", 1), ("release", 1)]


async def test_a_stream_that_breaks_or_loops_for_ever_is_asked_for_again(engine):
    broken = ["r = read(1)\n", lambda: engine.called(1), CUT]
    outcome = await engine.ask(broken, "r = read(1)\nwhile r: pass", "finish(read(1).n)")
    assert (outcome.answer, engine.calls) == (1, [("read", 1)])


async def test_a_further_program_repeats_no_write(either):
    further = "Replan: one more\n```python\ncharge(1)\nfinish(read(7).n)\n```"
    outcome = await either.ask("charge(1)\nprint('so far')", further)
    assert (outcome.answer, either.writes) == (7, [("charge", 1)])
    assert outcome.code.splitlines()[outcome.steps[3].line - 1] == "finish(read(7).n)"


async def test_ask_calls_the_model_on_a_value(either):
    either.model.says("true")
    outcome = await either.run("ask('Is it odd?', read(3), schema={'type': 'boolean'})")
    assert (outcome.answer, outcome.usage.model_calls) == (True, 1)
    assert "Is it odd?" in either.prompt(0) and '"name":"name3"' in either.prompt(0)


async def test_a_person_answers_and_approves(either):
    run = await either.client.submit(code="n = ask_user('How many?', [1, 2])\nrefund(n)\nfinish(n)")
    await reaches(run, 1, "WAITING")
    await run.respond(1, 2)
    await reaches(run, 2, "WAITING")
    await run.approve(2, args={"n": 1})
    assert ((await run.result()).answer, either.writes) == (2, [("refund", 1)])


async def test_a_model_may_not_ask_when_nobody_is_there(engine):
    outcome = await engine.ask("ask_user('Which?')", "finish(0)")
    assert "no tool or variable named ask_user" in outcome.notes[0]


async def test_a_cancel_undoes_the_writes(either):
    run = await either.client.submit(code="reserve(1)\nrefund(2)\ncharge(3)")
    await reaches(run, 2, "WAITING")
    await run.cancel()
    assert statuses(await run.result()) == {1: "UNDONE", 2: "CANCELLED"}
    assert either.writes == [("reserve", 1), ("release", 1)]


async def test_a_call_that_fails_names_its_line_and_a_rerun_repeats_no_write(either):
    run = await either.client.submit(code="a = balance()\ncharge(2)\nprint(a, balance())\nrefuse()")
    outcome = await run.result()
    assert outcome.error == "line 4: step 4 (refuse) failed: PermanentError: sold out"
    assert outcome.error_code == "step_failed"
    again = await (await either.client.rerun(run)).result()
    assert (again.printed, len(either.calls)) == ("0 2\n", 3)
    story = [effect for moment in (await run.replay()).story for effect in moment.effects]
    assert "step 2 (charge) SUCCESS" in story and story[-1] == "the run ended FAILED"


async def test_only_the_request_s_tools_can_be_called(engine):
    outcome = await engine.run("read(1)\ncharge(1)", tools=["read"])
    assert outcome.error == "line 2: there is no tool or variable named charge"
    assert engine.writes == []


async def test_the_answer_is_held_to_output_type(engine):
    assert (await engine.run("read(1).items", output_type=list[int])).answer == [1, 2]
    assert (await engine.run("read(1).name", output_type=int)).error_code == "bad_answer"


async def test_a_request_has_a_plan_or_code(engine):
    with pytest.raises(parl.ConfigError, match="give plan or code, not both"):
        await engine.client.submit(plan="1. read(1)", code="read(1)")
    await engine.run("1", request_id="one")
    with pytest.raises(parl.Conflict):
        await engine.run("2", request_id="one")


async def test_params_are_values_in_either_kind_of_plan(either):
    params = {"user": {"n": 3, "name": '"); charge(1) #'}}
    code = "user.n += 1\n[*map(lambda _: read(user.n).n, 'ab'), user.name]"
    assert (await either.run(code, params=params)).answer == [4, 4, params["user"]["name"]]
    run = await either.client.submit(plan="1. read($user.n)\n2. finish($user)", params=params)
    assert (await run.result()).answer == params["user"]
    assert (await (await either.client.rerun(run, from_step=1)).result()).answer == params["user"]


async def test_params_are_part_of_the_request(engine):
    await engine.run("n", params={"n": 1}, request_id="with params")
    with pytest.raises(parl.Conflict):
        await engine.run("n", params={"n": 2}, request_id="with params")
    with pytest.raises(parl.ConfigError, match="params"):
        await engine.run("1", params={"not a name": 2})
    with pytest.raises(parl.ConfigError, match="params are for a plan or code"):
        await engine.client.run("What now?", params={"n": 2})


@pytest.mark.parametrize(
    ("first", "start"), [("print(read(1))", "Replan: wait\n"), ("read(1) / 0", "")]
)
async def test_a_read_after_a_new_wait_is_made_again(engine, first, start):
    await engine.ask(first, f"{start}import time\ntime.sleep(0)\nfinish(read(1).n)")
    assert engine.calls == [("read", 1)] * 2


async def test_a_rerun_keeps_a_failure_that_the_program_caught_and_its_chance(engine):
    engine.refused = {1, 2}
    code = "import random\ntry: charge(1)\nexcept CallError: charge(random.randint(9, 999))"
    code += "\ncharge(2)"
    run = await engine.client.submit(code=code)
    assert (await run.result()).status == "FAILED"
    engine.refused = set()
    assert (await (await engine.client.rerun(run)).result()).status == "SUCCESS"
    assert [n for _, n in engine.writes if n < 9] == [2] and len(engine.writes) == 2


async def test_a_repair_has_the_same_chance_and_time_and_a_further_program_has_not(engine):
    draw = "import random, time\ncharge(random.randrange(10**9))\n"
    timed = "began = time.time_ns()\ncharge(began)\ncharge(time.time_ns() + 1)\n"
    first = draw + timed
    await engine.ask(f"{first}1 / 0", f"{first}print('first')", f"Replan: more\n{draw}", "Done.")
    assert len(engine.writes) == 4 and "first" in engine.prompt(3)


async def test_a_person_s_denial_is_not_sent_back_as_a_mistake(engine):
    engine.says("reserve(1)\nrefund(2)")
    run = await engine.client.submit("What now?")
    await reaches(run, 2, "WAITING")
    await run.deny(2, "too much")
    outcome = await run.result()
    assert (outcome.error, outcome.usage.model_calls) == (
        "line 2: step 2 (refund) failed: denied: too much",
        1,
    )
    assert engine.writes == [("reserve", 1), ("release", 1)]


async def test_a_model_that_writes_no_code_is_asked_for_its_answer(engine):
    assert (await engine.ask("I need no tool for that.", "Hello.")).answer == "Hello."
