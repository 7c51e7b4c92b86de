"""With many tools, the model is shown the best matches, and can search. The model is scripted."""

import json

import pytest

import parl
from parl.testing import ScriptedModel, ToolCall
from parl_planner.tool_search import ToolIndex
from tests.core.machine.driver import read

SEARCHES = {
    "numbered": '1. parl.search_tools("umbrella forecast")\n2. join()',
    "trace": '[TOOL_START:parl.search_tools] {"query": "umbrella forecast"} [TOOL_END]',
    "python": 'parl.search_tools("umbrella forecast")',
    "native": ToolCall("parl_search_tools", {"query": "umbrella forecast"}),
}
FURTHER_PLANS = {
    "numbered": 'Replan: found it\n2. rainForecast("Oslo")\n',
    "trace": 'Replan: found it\n[TOOL_START:rainForecast] {"city": "Oslo"} [TOOL_END]',
    "python": 'Replan: found it\nrainForecast("Oslo")',
    "native": ToolCall("rainForecast", {"city": "Oslo"}),
}


@pytest.fixture(scope="module")
async def crowded():
    app = parl.App("crowded")

    async def tool(city: str):
        return f"rain in {city}"

    for number in range(400):
        about = f"Gives the ledger entry of kind {number}, with all of its many, many details."
        app.tool(name=f"entry_{number}", description=about, idempotent=True)(tool)
    app.tool(name="rainForecast", description="Umbrellas or not.", idempotent=True)(tool)
    app.tool(name="send_invoice", description="Bills a customer.", idempotent=False)(tool)
    async with ScriptedModel() as model:
        tables = {spelling: {"spelling": spelling} for spelling in SEARCHES}
        settings = model.settings | {"data_dir": ":memory:", "models": tables}
        async with parl.connect(app, **settings) as client:
            yield client, model


@pytest.mark.parametrize("spelling", SEARCHES)
async def test_the_model_sees_the_best_matches_and_can_search_for_more(crowded, spelling):
    client, model = crowded
    for reply in (SEARCHES[spelling], FURTHER_PLANS[spelling], "Take one."):
        model.says(reply)
    outcome = await client.run("Send the invoices of kind 7, if it is wet.", model=spelling)
    assert (outcome.answer, outcome.steps[2].output) == ("Take one.", "rain in Oslo")
    first, second, _ = (json.dumps(request) for request in model.requests[-3:])
    assert "send_invoice" in first and "entry_7" in first and "search_tools" in first
    assert "rainForecast" not in first and "rainForecast" in second
    assert max(len(first), len(second)) < 20_000


async def test_a_few_tools_are_all_shown_with_no_search(crowded):
    client, model = crowded
    model.says("1. finish(0)")
    await client.run("Hello.", tools=["entry_1", "rainForecast"])
    sent = json.dumps(model.requests[-1])
    assert "entry_1" in sent and "rainForecast" in sent and "search_tools" not in sent


async def test_a_search_finds_only_the_request_s_tools(crowded):
    client, model = crowded
    model.says(SEARCHES["numbered"])
    model.says("There is none.")
    await client.run("Hello.", tools=[f"entry_{number}" for number in range(400)])
    assert "rainForecast" not in json.dumps(model.requests[-1])


async def test_a_native_request_has_at_most_128_tools(app, model):
    for number in range(140):
        app.add(lambda: 1, name=f"t{number}", idempotent=True)
    model.says("Done.")
    settings = model.settings | {"model_spelling": "native", "model_tools_chars": 10**6}
    async with parl.connect(app, data_dir=":memory:", **settings) as client:
        await client.run(" ".join(f"t{number}" for number in range(140)))
    assert len(model.requests[0]["tools"]) == 128


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("listing HTTP statuses", ["listHTTPStatus"]),
        ('"; DROP * NEAR( OR café -', ["order"]),
        ("请查询订单状态", ["track"]),
        (" ".join(f"w{n}" for n in range(300)) + " cafe", ["order"]),
        ("", []),
        ("?!", []),
    ],
)
def test_a_request_s_words_are_only_words(text, names):
    about = {"listHTTPStatus": "", "order": "From the Cafe.", "track": "查询订单状态"}
    index = ToolIndex(read(name, description=text) for name, text in about.items())
    assert [tool.name for tool in index.search(text)] == names
