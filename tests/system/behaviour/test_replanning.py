"""Repairs and replans keep what has been done. The model here is scripted."""

import pytest

import parl
from parl.testing import CUT, ToolCall
from tests.harness.hosts import embedded_only
from tests.harness.waiting import statuses, until

FIRST = '1. credit("ann")\n2. stock("main")\n3. ship($1, $2)\n4. join()'


@pytest.fixture
def called(app):
    called = []

    @app.tool(idempotent=True)
    async def credit(name: str):
        called.append(f"credit {name}")
        return 50

    @app.tool(idempotent=True)
    async def stock(warehouse: str):
        called.append(f"stock {warehouse}")
        if warehouse == "main":
            raise parl.PermanentError("closed")
        return "shelf 4"

    @app.tool(idempotent=False)
    async def ship(credit: int, shelf: str):
        called.append(f"ship {credit} {shelf}")
        return "parcel 7"

    @app.tool(idempotent=False, undo="refund", eager=True)
    async def charge(cents: int):
        called.append(f"charge {cents}")

    @app.tool(idempotent=False)
    async def refund(args: dict, output: None):
        called.append(f"refund {args['cents']}")

    return called


def said(model, request, message=-1):
    return model.requests[request]["messages"][message]["content"]


async def test_a_plan_error_goes_back_with_its_line_and_finished_calls_are_kept(
    host, app, called, model
):
    bad = '2. stok("backup")\n3. ship($1, "x")\n4. join()'
    model.says('1. credit("ann")\n', lambda: until(lambda: called), bad)
    model.says('1. stock("backup")\n2. credit("ann")\n3. finish(ship($2, $1))')
    async with host.serve(app, **model.settings) as client:
        run = await client.submit("Ship it")
        (restart,) = [event async for event in run.events() if event.kind == "restart"]
        outcome = await run.result()
    assert outcome.answer == "parcel 7"
    assert called == ["credit ann", "stock backup", "ship 50 shelf 4"]
    assert said(model, 1, -2).endswith(bad)
    assert "line 2: there is no tool named stok; did you mean stock?" in said(model, 1)
    assert model.requests[1]["messages"][:-2] == model.requests[0]["messages"]
    assert restart.withdrawn == [1, 3]


@embedded_only
@pytest.mark.parametrize(
    ("spelling", "further"),
    [
        ("numbered", [['Replan: it is closed\n4. stock("backup")\n5. ship($1, $4)']]),
        ("numbered", [["Replan: it is closed"], ['4. stock("backup")\n5. ship($1, $4)']]),
        (
            "trace",
            [
                [
                    'Replan: it is closed\n[TOOL_START:stock] {"warehouse": "backup"} [TOOL_END]',
                    '[TOOL_START:ship] {"credit": "$1", "shelf": "$4"} [TOOL_END]',
                ]
            ],
        ),
    ],
    ids=["at once", "when asked", "trace"],
)
async def test_only_the_backup_warehouse_and_what_follows_it_run(
    host, app, called, model, spelling, further
):
    model.scripts += [FIRST, *further, "Shipped."]
    async with host.serve(app, model_spelling=spelling, **model.settings) as client:
        run = await client.submit("Ship it")
        replans = [event.text async for event in run.events() if event.kind == "replan"]
        outcome = await run.result()
    assert (outcome.answer, replans) == ("Shipped.", ["it is closed"])
    assert sorted(called[:2]) == ["credit ann", "stock main"]
    assert called[2:] == ["stock backup", "ship 50 shelf 4"]
    assert list(statuses(outcome).values()) == [
        "SUCCESS",
        "FAILED",
        "SKIPPED",
        "SUCCESS",
        "SUCCESS",
    ]
    assert outcome.usage.model_calls == 2 + len(further)
    assert '2. stock(warehouse="main") failed: "PermanentError: closed"' in said(model, -2)
    assert ("[TOOL_START" in said(model, 0, 0)) == (spelling == "trace")


async def test_native_calls_take_a_turn_for_each_level(host, app, called, model):
    model.says("Let me look.", ToolCall("credit", {"name": "ann"}), ToolCall("stok"))
    repaired = ToolCall("credit", {"name": "ann"}), ToolCall("stock", {"warehouse": "$1"})
    model.says(lambda: until(lambda: called), *repaired)
    model.says("Now.", ToolCall("ship", {"credit": 50, "shelf": "shelf 4"}))
    model.says("Ship", "ped.")
    async with host.serve(app, model_spelling="native", **model.settings) as client:
        outcome = await client.run("Ship it")
    assert outcome.answer == "Shipped."
    assert called == ["credit ann", "stock $1", "ship 50 shelf 4"]
    offered = [tool["function"]["name"] for tool in model.requests[0]["tools"]]
    assert offered == ["charge", "credit", "ship", "stock"]
    assert "did you mean stock?" in said(model, 1)
    assert '3. ship(credit=50, shelf="shelf 4") returned "parcel 7"' in said(model, 3)


@embedded_only
async def test_a_replan_that_repeats_calls_breaks_and_errs_makes_none_twice(
    host, app, called, model
):
    model.says('1. charge(5)\n2. credit("ann") after $1')
    model.says('Replan: more\n3. stock("b")\n', lambda: until(lambda: len(called) == 3), CUT)
    model.says('1. charge(5)\n2. credit("ann")\n3. stock("b")')
    model.says('3. charge(5)\n4. credit("ann")\n5. stock("b")\n6. finish([$4, $5, $2])')
    async with host.serve(app, **model.settings) as client:
        outcome = await client.run("Charge Ann")
    assert outcome.answer == [50, "shelf 4", 50]
    assert called == ["charge 5", "credit ann", "stock b"]
    assert "the number 1 is used twice; go on from 3" in said(model, 3)


@embedded_only
async def test_replans_are_capped_and_the_work_so_far_stands(host, app, called, model):
    model.scripts += [
        "1. charge(5)",
        "Replan: more\n2. charge(5)",
        "Replan: yet more\n3. charge(6)",
    ]
    async with host.serve(app, max_replans=1, **model.settings) as client:
        outcome = await client.run("Charge Ann")
    assert "after 1 replans (max_replans): yet more" in outcome.error and outcome.answer_missing
    assert (called, statuses(outcome)) == (["charge 5"], {1: "SUCCESS", 2: "SUCCESS"})
    assert ["No more calls" in said(model, n) for n in (1, 2)] == [False, True]
    assert ["Replan:" in str(model.requests[n]) for n in (1, 2)] == [True, False]


@embedded_only
async def test_nested_calls_run_first_and_show_as_children(host, app, called):
    plan = '1. for $name in ["a", "b"]: ship(credit($name), stock("backup"))'
    async with host.serve(app) as client:
        run = await client.submit(plan=plan)
        outcome = await run.result()
        again = await (await client.rerun(run, from_step=2)).result()
    assert outcome.answer == again.answer == ["parcel 7"] * 2
    assert sorted(called[:4]) == ["credit a", "credit b", "stock backup", "stock backup"]
    assert called[4:] == ["ship 50 shelf 4"] * 2
    tools = [call.tool for call in outcome.steps[1].calls]
    assert tools == ["ship", "ship", "credit", "credit", "stock", "stock"]


@embedded_only
async def test_a_replanned_run_goes_on_from_a_step_with_the_same_arguments(
    host, app, called, model
):
    model.says(
        '{"name": "credit", "args": ["ann"], "label": "x"}\n',
        '{"name": "stock", "args": ["$x$.north"]}',
    )
    model.scripts += ["Replan: more\n3. finish($2)"]
    async with host.serve(app, **model.settings) as client:
        run = await client.submit("Where is it?")
        outcome = await run.result()
        again = await (await client.rerun(run, from_step=2)).result()
    assert outcome.answer == again.answer == "shelf 4"
    assert called == ["credit ann", "stock 50.north", "stock 50.north"]
