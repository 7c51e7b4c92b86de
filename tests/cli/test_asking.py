"""`parl ask` and the dispatch example, with a scripted model and with none."""

import asyncio

from examples.dispatch import QUESTION, RECORDED_PLAN
from tests.cli.shell import APP


async def test_ask_prints_the_models_answer(local, model):
    model.says('1. price("tea")\n', "2. join()\n")
    model.says("Tea costs ", "4.50.")
    asked = local.parl("ask", "How much is tea?", app=APP, **model.settings)
    await asyncio.to_thread(asked.ends)
    assert '1. price(item="tea") -> 450' in asked.out
    assert asked.out.endswith("\nTea costs 4.50.\n")


def test_the_demo_without_a_model_says_that_its_plan_is_recorded(local):
    out = local.python("-m", "examples.dispatch").ends().out
    assert "streams a recorded plan; no model is asked" in out
    assert out.splitlines()[-1].startswith("Ship from Rotterdam, shelf B-14: 3 x PUMP-7")


async def test_the_demo_asks_a_model_that_is_set(local, model):
    model.says(RECORDED_PLAN.replace("quantity=3", "quantity=99"))
    demo = await asyncio.to_thread(local.python("-m", "examples.dispatch", **model.settings).ends)
    assert "Asking scripted." in demo.out and "recorded" not in demo.out
    assert demo.out.endswith("\nHold: only 12 are in stock.\n")
    assert QUESTION in model.requests[0]["messages"][-1]["content"]
