"""Named models, their fallbacks, and budgets of tokens."""

import asyncio

import pytest

import parl
from parl.testing import CUT, Finish, HttpError, ScriptedModel
from parl_schemas.settings import load_settings

NOWHERE = "http://127.0.0.1:1/v1"


async def test_a_request_names_a_table_and_never_a_url(host, shop, model, monkeypatch):
    monkeypatch.setenv("FAST_KEY", "fast-key")
    async with ScriptedModel("1. finish(1)") as fast:
        tables = {"fast": {"model": "tiny", "url": fast.url, "api_key": "$FAST_KEY"}}
        usual = model.settings | {"model_api_key": "usual-key", "model_options": {"seed": 1}}
        async with host.serve(shop.app, **usual, models=tables) as client:
            assert (await client.run("Hi", model="fast")).answer == 1
            for name, hint in (
                ("fsat", "did you mean fast"),
                (fast.url, "they have scripted, fast"),
            ):
                assert hint in (await client.run("Hi", model=name)).error
    (request,) = fast.requests
    assert (request["model"], "seed" in request, model.requests) == ("tiny", False, [])


def test_a_table_with_its_own_url_gets_no_other_tables_key():
    tables = {"near": {"temperature": 0}, "far": {"url": NOWHERE}}
    settings = load_settings(model="usual", model_api_key="key", models=tables)
    near, far = (settings.with_model(name, None) for name in tables)
    assert (near.model, near.model_api_key.get_secret_value(), far.model_api_key) == (
        "near",
        "key",
        None,
    )


@pytest.mark.parametrize(
    ("table", "cause"),
    [({"fallback": "other"}, "is no other table"), ({"urll": "x"}, "did you mean url")],
)
def test_a_wrong_table_is_refused(table, cause):
    with pytest.raises(parl.ConfigError, match=cause):
        load_settings(models={"fast": table})


@pytest.mark.parametrize("fault", [None, HttpError(503), HttpError(429), ["1. ec", CUT]])
async def test_the_fallback_is_asked_while_an_endpoint_is_down(shop, model, fault):
    model.scripts += ["1. echo(1)\n2. join()", "One."]
    async with ScriptedModel(fault if isinstance(fault, list) else [fault]) as main:
        first = {"url": main.url if fault else NOWHERE, "fallback": "spare", "retries": 0}
        tables = {"main": first, "spare": {"url": model.url, "fallback": "main"}}
        outcome = await asyncio.to_thread(
            shop.app.run, "Hi", model="main", models=tables, data_dir=":memory:"
        )
    assert outcome.answer == "One." and len(main.requests) == bool(fault)
    assert "the model main was down, so its fallback spare was asked" in outcome.notes


async def test_a_refusal_is_not_an_outage(shop, model):
    model.says(HttpError(401, "wrong key"))
    tables = {"main": {"url": model.url, "fallback": "spare"}, "spare": {"url": NOWHERE}}
    async with parl.connect(shop.app, data_dir=":memory:", model="main", models=tables) as client:
        assert (await client.run("Hi")).error.endswith("answered 401: wrong key")


async def test_a_budget_covers_an_agents_children(host, shop, model):
    @shop.app.agent
    async def chatter():
        while True:
            await parl.ask("More?")

    model.scripts += ["Yes."] * 5
    async with host.serve(shop.app, **model.settings) as client:
        outcome = await client.run(agent="chatter", max_tokens=303)
    assert [request["max_tokens"] for request in model.requests] == [301, 200, 99]
    assert (outcome.error_code, outcome.usage.model_calls) == ("out_of_tokens", 3)
    assert "its 303 tokens (max_tokens)" in outcome.error


async def test_a_prompt_that_does_not_fit_is_not_sent_and_a_cut_reply_ends_the_run(shop, model):
    model.says("1. echo(", Finish("length"))
    model.says(HttpError(400, "max_tokens is too large: this model supports at most 4096"))
    model.says("1. finish(1)")
    async with parl.connect(shop.app, data_dir=":memory:", **model.settings) as client:
        for budget, requests in ((10, 0), (2000, 1)):
            assert (await client.run("Hi", max_tokens=budget)).error_code == "out_of_tokens"
            assert len(model.requests) == requests
        assert (await client.run("Hi", max_tokens=10**6)).answer == 1
        for wrong in (0, -1, True, "5"):
            with pytest.raises(parl.ConfigError, match="max_tokens"):
                await client.submit("Hi", max_tokens=wrong)
    assert "max_tokens" not in model.requests[-1]


async def test_a_stream_that_reports_no_usage_counts_by_its_size(shop, model):
    model.scripts += [["# " + "x" * 4000, CUT]] * 3
    async with parl.connect(shop.app, data_dir=":memory:", **model.settings) as client:
        outcome = await client.run("Hi", max_tokens=1500)
    assert (outcome.error_code, len(model.requests)) == ("out_of_tokens", 1)


async def test_a_fallback_with_no_key_does_not_stop_a_healthy_model(shop, model, caplog):
    model.says("1. finish(1)")
    spare = {"url": NOWHERE, "api_key": "$UNSET_KEY"}
    tables = {"main": {"url": model.url, "fallback": "spare"}, "spare": spare}
    async with parl.connect(shop.app, data_dir=":memory:", model="main", models=tables) as client:
        assert (await client.run("Hi")).answer == 1
    assert "the fallback spare is left out" in caplog.text
