"""What a diagnosis says of a run. The machine makes each outcome, with no engine."""

import pytest

from parl import ConfigError, Conflict
from parl.recovery import NOT_GIVEN, Finding, settled, settlement_for
from parl_core.diagnosis import diagnose, run_with_tools_error
from parl_schemas.diagnosis import ServerOutage
from parl_schemas.records import Cancel, Failure, Outage, Resume, ThreadReady
from parl_schemas.summaries import summarize
from tests.core.machine import moves
from tests.core.machine.driver import START, ask, read, start, write

OPEN = "echo keeps failing, so its breaker is open"


def texts(run, other=None):
    return [finding.text for finding in diagnose(run.outcome, run.now, other).findings]


def spent(run, *outages):
    """The milliseconds of each kind, which must add up to the run's."""
    diagnosis, kinds = diagnose(run.outcome, run.now, None, outages), {}
    for phase in diagnosis.spent:
        kinds[phase.kind] = kinds.get(phase.kind, 0) + phase.end - phase.start
    assert sum(kinds.values()) == diagnosis.until - START
    return kinds


def works(run, step, ms, **fields):
    """The tool starts now, and takes so long."""
    began, run.now = run.now, run.now + ms
    run.succeed(step, started_at=began, ended_at=run.now, **fields)


def finding(step, applied, output=NOT_GIVEN, item=None, attempts=None):
    return Finding(step, item, False, applied, output, "", None, attempts)


@pytest.mark.parametrize(
    "line", ["echo('bad')", "echo(broken())", "for $v in [1, 'bad']: echo($v)"]
)
def test_the_step_that_failed_the_run_is_named_and_not_one_that_was_tolerated(line):
    run = start(f"1. broken()\n2. echo(optional($1, 0))\n3. {line} after $2").run_tools()
    [first] = diagnose(run.outcome, run.now).findings
    tool = "broken" if "broken" in line else "echo"
    assert (first.step, first.text) == (3, f"Step 3 ({tool}) failed the run: out of order.")


def test_an_agents_failure_is_not_blamed_on_a_step_whose_error_it_caught():
    run = moves.start_agent()
    run.replies(moves.call(1, "broken"))
    run.run_tools().replies(fault="error", error="ValueError: no stock")
    assert texts(run) == ["Failed after 0 ms: the agent helper failed: ValueError: no stock."]


def test_a_time_out_is_not_blamed_on_a_step_that_had_failed():
    run = start("1. broken()\n2. echo(1)", business_timeout_ms=5000)
    run.fail(1)
    run.wait(5000)
    assert texts(run)[0].startswith("Failed after 5 s, 100% of it with step 2 (echo) queued or")


@pytest.mark.parametrize("line", ["book(1)", "echo(book(1))", "for $v in [1, 2]: book($v)"])
def test_a_write_whose_undo_failed_comes_first(line):
    run = start(f"1. {line}\n2. send(2) after $1\n3. broken() after $2")
    while not run.pending[0].is_undo:
        run.fail(3) if run.pending[0].tool == "broken" else run.succeed(run.pending[0])
    assert texts(run)[0] == "The run has failed, and is ending: it is undoing step 1 (book)."
    run.fail(1, error="too late")
    assert texts(run.run_tools()) == [
        "Step 1 (book) still stands: it could not be undone: unbook: too late.",
        "Step 3 (broken) failed the run: out of order.",
        "Not undone, for want of an undo: step 2 (send).",
    ]


def test_so_does_a_child_runs_write():
    run = moves.start_agent()
    run.replies({"op": "agent", "id": 1, "name": "helper", "intent": {}})
    child = run.child()
    child.replies(moves.call(1, "book", 1))
    child.run_tools().replies(moves.finish())
    run.hears_from(child)
    assert run.outcome.steps[1].undo.tools == ["unbook"]
    run.log(Cancel)
    run.fail(1, error="too late")
    assert texts(run)[0].startswith("A write of step 1 (parl.agent) still stands: it could not")


@pytest.mark.parametrize(
    ("other", "stands", "status", "then"),
    [
        (None, [False], "UNDONE", []),
        (None, [True], "SUCCESS", ["undo_failed"]),
        ("book", [False, False], "UNDONE", []),
        ("book", [False, True], "SUCCESS", ["undo_failed", "result_lost"]),
        ("send", [False], "SUCCESS", ["result_lost"]),
    ],
)
def test_each_undo_in_doubt_of_a_finished_child_is_settled(other, stands, status, then):
    run = moves.start_agent()
    run.replies({"op": "agent", "id": 1, "name": "helper", "intent": {}})
    child = run.child()
    for id, tool in enumerate(filter(None, ["book", other]), 1):
        child.replies(moves.call(id, tool, id))
        child.run_tools()
    child.replies(moves.finish())
    run.hears_from(child)
    run.log(Cancel)
    for _ in stands:
        run.fail(1, Failure.TIMEOUT, "no answer")
    outcome = run.outcome
    assert summarize(outcome).needs == ["settlement"]
    for applied in stands:
        doubt = next(f for f in diagnose(outcome, run.now).findings if f.code == "undo_in_doubt")
        assert doubt.text.startswith("The call to book in the child run of step 1 happened, and")
        outcome = settled(outcome, finding(1, applied, item=doubt.item))
    codes = [one.code for one in diagnose(outcome, run.now).findings]
    assert [code for code in codes if code not in ("settled", "time")] == then
    assert outcome.steps[1].status == status
    assert bool(summarize(outcome).needs) == ("result_lost" in then)


@pytest.mark.parametrize("line", ["book(1)", "for $v in [1]: book($v)"])
@pytest.mark.parametrize("stands", [True, False])
def test_an_undo_in_doubt_is_told_from_its_write_before_and_after_settling(line, stands):
    run = start(f"1. {line}\n2. broken($1)")
    run.succeed(1, "booked")
    run.fail(2)
    run.fail(1, Failure.TIMEOUT, "no answer")
    first = diagnose(run.outcome, run.now).findings[0]
    assert (first.code, first.text) == (
        "undo_in_doubt",
        "Step 1 (book) happened, and it may or may not have been undone: unbook: no answer.",
    )
    after = settled(run.outcome, finding(1, applied=stands))
    said = [one.text for one in diagnose(after, run.now).findings]
    found = "did not happen" if stands else "happened"
    assert f"The undo of step 1 (book) was in doubt, and is settled: it {found}." in said
    assert said[0].startswith("Step 1 (book) still stands") == stands
    assert after.steps[1].status == ("SUCCESS" if stands else "UNDONE")
    assert after.steps[1].calls[0].output == "booked"


@pytest.mark.parametrize("plan", ["1. send(1)\n2. echo($1)", "1. echo(send(1))"])
def test_a_write_is_not_settled_as_applied_without_the_result_that_a_step_takes(plan):
    run = start(plan)
    run.fail(1, Failure.TIMEOUT)
    with pytest.raises(ConfigError, match="takes the result of that call, so give its output"):
        settled(run.outcome, finding(1, applied=True))
    assert settled(run.outcome, finding(1, True, None)).steps[1].calls[-1].status == "SUCCESS"
    assert settled(run.outcome, finding(1, False)).steps[1].calls[-1].status == "FAILED"


def test_a_settlement_for_one_attempt_does_not_settle_the_next():
    run = start("1. wire(1)", tools=[write("wire", on_unknown="wait")])
    run.fail(1, Failure.TIMEOUT)
    run.apply(settlement_for(run.outcome, finding(1, False, attempts=1)))
    run.wait(1000)
    run.fail(1, Failure.TIMEOUT)
    with pytest.raises(Conflict, match="tried again since"):
        settlement_for(run.outcome, finding(1, False, attempts=1))


def test_a_live_run_says_which_writes_a_cancel_would_undo_and_that_it_is_being_cancelled():
    run = start("1. book(1)\n2. send(2)\n3. book(3)\n4. pay(4)\n5. echo(5)")
    for step in (1, 2, 5):
        run.succeed(step)
    undos = [step.undo and step.undo.tools for step in run.outcome.steps.values()]
    assert undos == [["unbook"], [], ["unbook"], None, None]
    run.log(Cancel)
    assert run.outcome.ending == "CANCELLED"
    assert (
        texts(run)[0] == "The run is being cancelled: it waits for step 3 (book), which has begun."
    )


def test_a_tools_own_error_is_shown_though_its_breaker_has_opened():
    first, later = (start("1. echo(1)", tools=[read("echo", retries=1)]) for _ in range(2))
    first.fail(1, Failure.ERROR, "OSError: refused")
    later.fail(1, Failure.UNAVAILABLE, OPEN)
    for run in (first, later):
        run.wait(1000)
        run.fail(1, Failure.UNAVAILABLE, OPEN, last_failed_in="r")
    lead = "Step 1 (echo) failed the run, after 2 attempts: OSError: refused"
    assert (texts(first), run_with_tools_error(first.outcome)) == ([f"{lead}; then {OPEN}."], None)
    assert run_with_tools_error(later.outcome) == "r"
    assert texts(later, first.outcome) == [f"{lead} (in run r); then {OPEN}."]
    assert summarize(first.outcome).error == f"echo: OSError: refused; then {first.outcome.error}"
    assert summarize(later.outcome).tool_error_in == ("echo", "r")


def test_a_summary_masks_the_tools_own_error():
    run = start("1. echo('hunter22')", tools=[read("echo", retries=1, secret=["value"])])
    run.fail(1, Failure.ERROR, "not hunter22")
    run.wait(1000)
    run.fail(1, Failure.UNAVAILABLE, OPEN)
    assert summarize(run.outcome).error.startswith("echo: not ***; then ")


def test_no_finding_shows_a_secret():
    tools = [write("book", undo="unbook", secret=["value"])]
    run = start("1. book('hunter22')\n2. broken() after $1", tools=tools)
    run.succeed(1)
    run.fail(2, error="not hunter22")
    run.fail(1, error="hunter22 is gone")
    assert str(texts(run)).count("***") == 2 and "hunter22" not in str(texts(run))


def test_the_time_with_no_process_is_an_outage_and_not_the_tools_queue():
    run = start("1. echo(1)")
    run.now += 60_000
    run.log(Resume)
    run.now += 5
    works(run, 1, 20)
    assert spent(run) == {"outage": 60_000, "queue": 5, "run": 20}
    assert texts(run)[0] == "Took 1 min, 100% of it in an outage, with the engine down."


def test_so_is_the_time_with_no_orchestrator_but_for_what_a_tool_did_meanwhile():
    run = start("1. echo(1)\n2. echo($1)")
    works(run, 1, 3000)
    run.now += 9000
    run.log(Outage, since=START + 1000)
    works(run, 2, 10)
    assert spent(run) == {"run": 3010, "outage": 9000}


def test_so_is_a_calls_wait_for_a_tool_that_has_no_executor():
    run = start("1. echo(1)")
    run.now += 10_000
    run.log(Outage, tool="echo")
    run.now += 4000
    works(run, 1, 10)
    assert spent(run) == {"outage": 14_000, "run": 10}


@pytest.mark.parametrize("server", ["kafka", "redis"])
def test_so_is_a_wait_that_lasted_until_a_server_came_back(server):
    run = start("1. echo(1)\n2. echo($1)")
    for step, queued_ms in ((1, 2000), (2, 7000)):  # The first got through during the outage.
        run.now += queued_ms
        works(run, step, 500)
    outage = ServerOutage(server, START + 1000, START + 9400)
    assert spent(run, outage) == {"queue": 2100, "run": 1000, "outage": 6900}
    assert spent(run, ServerOutage(server, START - 9000, START)) == spent(run)


def test_a_model_is_not_held_up_by_an_outage_of_redis():
    run = ask()
    run.now += 5000
    times = (START + 1000, START + 4000)
    assert spent(run, ServerOutage("redis", *times)) == {"plan": 5000}
    assert spent(run, ServerOutage("kafka", *times)) == {"plan": 2000, "outage": 3000}


def test_a_restart_does_not_make_an_outage_of_a_wait_for_a_person_or_of_a_sleep():
    run = moves.start_agent()
    run.replies(moves.call(1, "pay", 1))
    run.now += 50_000
    run.log(Resume)
    assert texts(run)[0] == "Step 1 (pay) has waited 50 s for approval."
    run.decide(1)
    run.run_tools().replies(moves.sleep(2, 7000))
    run.now += 9000
    run.log(Resume)
    run.wait(0)
    assert spent(run) == {"approval": 50_000, "run": 7000, "outage": 2000, "answer": 1}


def test_a_wait_for_the_thread_or_for_code_that_fits_is_not_put_down_to_the_agent():
    run = moves.start_app_agent(thread="t")
    run.now += 4000
    run.log(ThreadReady)
    run.replies(mismatch="it asks for more")
    run.now += 300
    assert spent(run) == {"thread": 4000, "blocked": 300}
    assert diagnose(run.outcome, run.now).findings[0].code == "blocked"


def test_the_critical_path_goes_through_a_retry_and_a_replan():
    run = ask()
    run.now += 100
    run.says("1. echo(1)\n2. echo(2)\n3. join()")
    works(run, 1, 10)
    run.fail(2, Failure.ERROR, started_at=START + 100, ended_at=run.now)
    run.wait(run.timer.at - run.now)
    works(run, 2, 30)
    run.now += 200
    run.says("Replan: more\n3. echo(3)\n4. finish($3)")
    works(run, 3, 5)
    assert diagnose(run.outcome, run.now).path == [2, 3]
    kinds = spent(run)
    assert kinds.pop("backoff") > 0 and kinds == {"plan": 300, "failed": 10, "run": 35}


def test_a_programs_time_goes_to_the_call_that_it_waited_for():
    run = start(code="send(echo(1))")
    for id, tool, ms in ((1, "echo", 900), (2, "send", 100)):
        run.replies(moves.call(id, tool, 1) | {"line": 1}, program=run.turn.program)
        works(run, id, ms)
    run.replies(moves.finish({}), program=run.turn.program)
    assert texts(run) == ["Took 1 s, 90% of it with step 1 (echo) running."]
