"""A real server, from its own description: tool by tool, then in runs on both hosts."""

import asyncio

import pytest

import parl
from parl_executor.tool import BadArguments
from parl_schemas.errors import Refused
from tests.cli.shell import Shell
from tests.harness.waiting import statuses
from tests.services.executor_http.shop import TOKEN, Shop
from tests.services.executor_http.support import run, save


@pytest.fixture
async def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    shop = Shop()
    async with shop.serving() as shop.url:
        shop.auth = {"bearer": "$SHOP_TOKEN"}
        file = save(tmp_path / "shop.json", shop.app.openapi())
        shop.table = {"file": file, "url": shop.url, "auth": shop.auth, "backoff_ms": 1}
        yield shop


async def test_the_server_gets_each_argument_as_it_was_given(shop, tools):
    found = await tools(openapi={"shop": shop.table})
    args = {"tag": ["a b", "c+d&é"], "sort": None, "x-region": "eu"}
    assert await run(found["search"], args) == list(args.values())
    assert await run(found["note"], {"text": "1+1=2 & é"}) == "1+1=2 & é"
    box = {"name": "box", "cents": 1, "parts": [{"name": "lid", "cents": 2, "parts": []}]}
    assert await run(found["put_item"], {"id": 7} | box) == box
    with pytest.raises(BadArguments, match=r"parts\.0\.cents"):
        await run(found["put_item"], {"id": 7} | box | {"parts": [{"name": "lid", "cents": 0}]})
    with pytest.raises(Refused, match=r"404 Not Found.*no tea\?x#y%"):
        await run(found["price"], {"item": "tea?x#y%"})
    assert [name for name, tool in found.items() if tool.spec.keyed] == ["charge"]


async def test_a_failed_run_undoes_its_write_with_undo_args(host, app, shop):
    own = {"charge": {"undo": "refund", "undo_args": {"id": "output.id"}}}
    plan = '1. price("tea")\n2. charge($1, script=[429, 500])\n3. price($2.id)'
    async with host.serve(app, openapi={"shop": shop.table | {"tools": own}}) as client:
        outcome = await client.run(plan=plan)
    assert statuses(outcome) == {1: "SUCCESS", 2: "UNDONE", 3: "FAILED"}
    assert (len(shop.attempts), list(shop.charges.values()), shop.refunds) == (3, [450], [450])


async def test_a_refusal_never_settles_an_earlier_attempt(host, app, shop):
    expected = {(402,): "FAILED", (429, 403): "FAILED", (500, 409, 401): "UNKNOWN"}
    async with host.serve(app, openapi={"shop": shop.table}) as client:
        for script, status in expected.items():
            outcome = await client.run(plan=f"1. charge(5, script={list(script)})")
            assert statuses(outcome) == {1: status}


async def test_calls_go_in_batches_and_a_bad_item_fails_alone(host, app, shop):
    batch = {"tool": "prices", "argument": "items", "results": "prices"}
    http = {
        # One request at a time, so that the other calls have to wait, and make a batch.
        "price": {"url": shop.url + "/prices/{item}", "batch": batch, "max_concurrency": 1},
        "prices": {"url": shop.url + "/prices", "body": "json", "parameters": {"items": "array"}},
    }
    http = {name: table | {"auth": shop.auth} for name, table in http.items()}
    items = ["tea", "cake", "gold", "jam"]
    plan = "\n".join(f'{n}. price("{item}")' for n, item in enumerate(items, 1))
    async with host.serve(app, http=http) as client:
        # Which calls meet in a batch depends on when they arrive.
        while not any("gold" in batch for batch in shop.batches):
            outcome = await client.run(plan=plan + "\n5. finish([$1, $2, optional($3, 0), $4])")
            assert outcome.answer == [450, 300, 0, 200]
            assert "no gold" in outcome.steps[3].error


@pytest.mark.parametrize("atomic", [False, True])
async def test_a_refused_batch_of_writes_is_split_only_if_it_is_atomic(app, shop, atomic):
    batch = {"tool": "refund_many", "argument": "items", "atomic": atomic}
    charge = {"batch": batch, "keyed": False}
    shop.table["tools"] = {"charge": charge}
    async with parl.connect(app, data_dir=":memory:", openapi={"shop": shop.table}) as client:
        outcome = await client.run(plan="1. for $cents in [1, 2]: charge($cents)")
    assert (shop.batches, len(shop.charges)) == ([[1, 2]], 2 * atomic)
    assert statuses(outcome) == {1: "SUCCESS" if atomic else "UNKNOWN"}


@pytest.mark.parametrize("healthy", [True, False])
async def test_a_tool_is_called_only_while_its_check_is_healthy(host, app, shop, healthy):
    shop.healthy = healthy
    own = {"health": {"check": True, "timeout_ms": 60_000}}
    own |= {"charge": {"implicit_deps": ["health"], "retries": 0}}
    async with host.serve(app, openapi={"shop": shop.table | {"tools": own}}) as client:
        outcome = await client.run(plan="1. charge(5)\n2. finish(1)")
    assert (outcome.steps[1].status == "SUCCESS", bool(shop.charges)) == (healthy, healthy)


async def test_parl_exec_shows_what_a_step_held_and_depended_on(shop, tmp_path):
    (tmp_path / "parl.toml").write_text(
        f"""[openapi.shop]
        file = "shop.json"
        url = "{shop.url}"
        auth = {{ bearer = "$SHOP_TOKEN" }}
        tools.health = {{ check = true, timeout_ms = 60000 }}
        tools.price = {{ implicit_deps = ["health"], resources = ["till"], cache_ttl_ms = 600000 }}
        """
    )
    (tmp_path / "plan").write_text('1. price("tea")\n2. price("tea") after $1')
    with Shell(tmp_path) as shell:
        out = (await asyncio.to_thread(shell.parl("exec", "plan").ends)).out
    assert "-> 450 (from the cache)\n   holds till\n   depends on health\n" in out


async def test_parl_exec_needs_only_a_parl_toml(shop, tmp_path):
    (tmp_path / "parl.toml").write_text(
        f'[openapi.shop]\nfile = "shop.json"\nurl = "{shop.url}"\n'
        'auth = { bearer = "$SHOP_TOKEN" }\n'
    )
    (tmp_path / "plan").write_text('1. search(["a"], x-region="eu")\n2. finish($1)')
    with Shell(tmp_path) as shell:
        outcome = await asyncio.to_thread(shell.parl("exec", "plan", "--json").json)
    assert outcome["answer"] == [["a"], None, "eu"]
