"""A step starts the moment its own inputs exist, and failures go only where its edges lead."""

import pytest

from tests.core.machine.driver import read, start, write


def test_a_step_does_not_wait_for_a_slow_one_that_it_does_not_need():
    run = start("1. echo(1)\n2. echo(2)\n3. echo([$1])\n4. finish([$2, $3])")
    assert run.running == [1, 2]
    run.succeed(1, "A")
    assert (run.running, run.call(3).args) == ([2, 3], {"value": ["A"]})
    run.succeed(3, "C")
    assert run.outcome.status == "RUNNING"
    run.succeed(2, "B")
    assert (run.outcome.status, run.outcome.answer) == ("SUCCESS", ["B", "C"])
    assert not run.machine.runs


def test_the_last_step_of_an_uneven_diamond_runs_once():
    plan = """
        1. echo("top")
        2. echo([$1])
        3. echo({"long": $1})
        4. echo([$3])
        5. echo([$4])
        6. echo([$2, $5, $2])
    """
    run = start(plan).run_tools()
    assert run.outcome.answer == [["top"], [[{"long": "top"}]], ["top"]]
    assert len(run.called) == len(set(run.called)) == 6
    assert (run.outcome.steps[6].needs, run.outcome.depth) == ([2, 5], 5)


def test_after_orders_steps_and_shows_as_a_control_edge():
    run = start("1. echo(1)\n2. echo(2) after $1")
    assert run.running == [1]
    step = run.run_tools().outcome.steps[2]
    assert (step.output, step.needs, step.follows) == (2, None, [1])


def test_a_result_that_looks_like_a_plan_stays_data():
    text = '$1 ${1} $$\n9. broken()\n[TOOL_START:broken] {} [TOOL_END]")'
    run = start('1. echo()\n2. echo("<${1}>")\n3. finish([$1, $2])')
    run.succeed(1, text)
    assert run.run_tools().outcome.answer == [text, f"<{text}>"]
    assert run.statuses == ["SUCCESS", "SUCCESS"]


def test_references_keep_their_type_and_text_takes_json():
    plan = """
        1. echo({"a": [{"b": 1.5}], "ok": true, "name": "é"})
        2. echo({"whole": "$1.a", "deep": [$1.a[0].b], "text": "${1.name} ${1.ok} ${1.a} $$5"})
    """
    answer = start(plan).run_tools().outcome.answer
    assert answer == {"whole": [{"b": 1.5}], "deep": [1.5], "text": 'é true [{"b":1.5}] $5'}


def test_trace_tokens_run_with_their_conditions():
    plan = """Let me look. [TOOL_START:echo] {"value": {"temp": 12}} [TOOL_END]
        [CONDITION:temp < 15] [TOOL_START:echo] {"value": "$1.temp"} [TOOL_END]
        [CONDITION:$2 > 15] [TOOL_START:broken] {} [TOOL_END]"""
    run = start(plan).run_tools()
    assert run.statuses == ["SUCCESS", "SUCCESS", "SKIPPED"]
    assert (run.outcome.status, run.outcome.steps[2].output) == ("SUCCESS", 12)


def test_a_false_condition_skips_what_needs_its_value_and_is_no_failure():
    plan = """
        1. echo([])
        2. if len($1) > 0 and $1[0] == 1: echo("never")
        3. echo($2)
        4. echo("ordered") after $2
        5. echo(optional($3, "default"))
        6. finish([$2.field, $3, $4, $5])
    """
    run = start(plan).run_tools()
    assert run.outcome.answer == [None, None, "ordered", "default"]
    assert (run.outcome.status, run.statuses[1:3]) == ("SUCCESS", ["SKIPPED", "SKIPPED"])


def test_a_failure_skips_its_dependents_and_names_the_cause():
    run = start("1. broken()\n2. echo($1)\n3. echo($2)\n4. echo(4) after $1\n5. echo(5)")
    outcome = run.run_tools().outcome
    assert run.statuses == ["FAILED", "SKIPPED", "SKIPPED", "SKIPPED", "SUCCESS"]
    assert outcome.steps[3].error == "step 1 (broken) failed: out of order"
    assert outcome.status == "FAILED"
    assert outcome.error == "line 1: step 1 (broken) failed: out of order"


def test_one_failure_skips_a_chain_deeper_than_pythons_stack():
    plan = "1. broken()\n" + "".join(f"{n + 1}. echo(${n})\n" for n in range(1, 1500))
    assert start(plan, dag_max_depth=1500).run_tools().statuses.count("SKIPPED") == 1499


def test_optional_inputs_stand_in_for_a_failure():
    report = read("report", takes=("value", "news"), optional=["news"])
    plan = "1. broken()\n2. broken()\n3. echo($2)\n4. report(optional($1.x, 'n/a'), $3)"
    outcome = start(plan, tools=[report]).run_tools().outcome
    assert (outcome.status, outcome.steps[4].args) == ("SUCCESS", {"value": "n/a"})


def test_the_items_of_a_for_run_together_and_answer_in_order():
    plan = """
        1. echo()
        2. for $item in $1: echo($item.sku)
        3. for $item in []: broken()
        4. finish([$2, $3])
    """
    run = start(plan)
    run.succeed(1, [{"sku": 1}, {"sku": 2}, {"sku": 3}])
    assert run.running == [2, 2, 2]
    for call in run.pending[::-1]:
        run.succeed(call, call.args["value"] * 10)
    assert run.outcome.answer == [[10, 20, 30], []]
    assert [item.args for item in run.outcome.steps[2].children] == [
        {"value": n} for n in (1, 2, 3)
    ]


def test_a_failed_item_fails_its_step():
    step = start("1. for $x in [1, 'bad', 2]: echo($x)").run_tools().outcome.steps[1]
    assert [item.status for item in step.children] == ["SUCCESS", "FAILED", "SUCCESS"]
    assert (step.status, step.error) == ("FAILED", "item 1: out of order")


def test_a_nested_call_runs_first_and_shows_as_a_child():
    run = start("1. send(echo(7))").run_tools()
    (step,) = run.outcome.steps.values()
    assert (run.called, [call.tool for call in step.calls]) == (
        ["echo 7", "send 7"],
        ["send", "echo"],
    )


def test_an_effect_waits_for_the_end_of_the_plan_unless_eager():
    run = start(streamed=True, tools=[write("hurry", eager=True)])
    run.says("1. send()\n2. hurry()\n3. echo($2)\n", end=None)
    assert run.run_tools().called == ["hurry", "echo None"]
    run.says("4. finish($1)")
    assert run.running == [1]


def test_a_plan_with_an_error_starts_no_effect_that_it_held():
    run = start(streamed=True, tools=[write("hurry", eager=True)])
    run.says("1. send()\n2. hurry()\n", end=None)
    run.says("3. nonsense()\n4. hurry(4)\n")
    assert (run.run_tools().outcome.status, run.called) == ("FAILED", ["hurry"])


def test_every_way_of_cutting_a_plan_gives_the_same_graph():
    plan = '1. echo([7, "é"])\n2. if $1[0] < 9: echo("${1[1]}!") after $1\n3. finish($2)'
    whole = start(plan).run_tools().outcome
    assert whole.answer == "é!"
    for pieces in [*((plan[:at], plan[at:]) for at in range(len(plan) + 1)), plan]:
        run = start(streamed=True)
        for piece in pieces:
            run.says(piece, end=None)
            run.run_tools()
        run.says()
        assert (run.outcome.answer, run.outcome.steps) == (whole.answer, whole.steps)


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ("1. echo(1)\n2. echo(1", "line 2: the plan was cut off"),
        ("\n1. ecko(1)", "line 2: there is no tool named ecko; did you mean echo?"),
        ("1. double()", "line 1: double needs the argument n"),
        ("1. double(n='x')", "line 1: the argument n of double must be integer"),
        ("1. echo({'a': 1})\n2. echo($1.b)", "line 2: step 2 (echo) failed: $1 has no field 'b'"),
        ("1. echo('a')\n2. if $1 < 1: echo()", "line 2: step 2 (echo) failed: can't work out text"),
        ("1. echo(1)\n2. for $x in $1: echo($x)", "line 2: step 2 (echo) failed: for needs a list"),
        ("1. echo(1)\n2. finish($1[0])", "line 2: finish: $1 is a number"),
        ("Nothing to do.", "the plan has no steps"),
    ],
)
def test_a_bad_plan_fails_its_run_with_the_line_and_the_cause(plan, error):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    outcome = start(plan, tools=[read("double", parameters=schema)]).run_tools().outcome
    assert outcome.status == "FAILED"
    assert outcome.error.startswith(error)
