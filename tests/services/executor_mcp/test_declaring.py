"""Which tools are taken, under which names, and with which profiles."""

import pytest

from parl_executor_mcp.names import legal_names
from parl_schemas.errors import ConfigError
from tests.services.executor_mcp.support import READ, call, call_of, listed, loaded, refusal


@pytest.fixture(autouse=True)
def four_tools(puppet):
    puppet.script(
        listed("get", "id", **READ),
        listed("put", "id", annotations={"idempotentHint": True}),
        listed("add", annotations={"readOnlyHint": False}),
        listed("plain"),
    )


def each(tools, key):
    return {name: getattr(tool.spec.profile, key) for name, tool in tools.items()}


def those(tools, key):
    return [name for name, value in each(tools, key).items() if value]


async def test_hints_seed_the_profile_and_without_them_a_tool_is_a_write(puppet):
    async with puppet.tools() as tools:
        assert those(tools, "idempotent") == ["get", "put"]
        assert those(tools, "has_effects") == ["put", "add", "plain"]
        assert tools["get"].where == "mcp.s.tools.get"
    async with puppet.tools(hints=False) as tools:
        assert those(tools, "idempotent") == []


async def test_the_users_keys_override_the_hints(puppet):
    safe = {"idempotent": True}
    own = {"get": {"idempotent": False}, "add": safe, "plain": safe}
    async with puppet.tools(tools=own) as tools:
        assert those(tools, "idempotent") == ["put", "add", "plain"]
        assert those(tools, "has_effects") == ["get", "put", "add"]


async def test_a_servers_default_goes_to_the_tools_that_it_fits(puppet):
    defaults = {"retries": 5, "cache_ttl_ms": 9, "lock": "id", "implicit_deps": ["get"]}
    async with puppet.tools(**defaults, undo="add", tools={"put": {"retries": 0}}) as tools:
        assert each(tools, "retries") == {"get": 5, "put": 0, "add": 5, "plain": 5}
        assert those(tools, "cache_ttl_ms") == ["get"]
        assert those(tools, "lock") == ["get", "put"]
        assert those(tools, "implicit_deps") == ["put", "add", "plain"]
        assert those(tools, "undo") == ["put", "plain"]
    async with puppet.tools(coalesce=True, tools={"get": {"approval": True}}) as tools:
        assert those(tools, "coalesce") == []


async def test_a_tool_that_is_safe_to_repeat_is_not_thereby_a_read(puppet):
    defaults = {"approval": True, "cache_ttl_ms": 9, "batch_size": 4}
    async with puppet.tools(**defaults, tools={"plain": {"idempotent": True}}) as tools:
        assert those(tools, "approval") == ["put", "add", "plain"]
        assert those(tools, "cache_ttl_ms") == ["get"]
        assert those(tools, "batch_size") == []


async def test_tools_are_chosen_and_renamed(puppet):
    own = {"get": {"name": "healthy", "description": "Up?", "check": True}}
    keys = {"include": ["p*", "get"], "exclude": ["plain"], "prefix": "db.", "tools": own}
    async with puppet.tools(**keys) as tools:
        assert list(tools) == ["healthy", "db.put"]
        assert tools["healthy"].is_check and tools["healthy"].spec.description == "Up?"
        await call(tools["db.put"])
    assert puppet.did == ["call put"]


async def test_a_name_that_plans_cannot_spell_is_mended(puppet):
    puppet.script(*map(listed, ["files/read", "2fa", "join", "x" * 200]))
    async with puppet.tools() as tools:
        assert list(tools)[:3] == ["files_read", "tool_2fa", "join_tool"]
        await call(tools["files_read"])
    assert puppet.did == ["call files/read"]


def test_mended_names_stay_apart_in_any_order():
    names = ["a/b", "a b", "a_b"]
    mended = legal_names(names, "")
    assert mended == legal_names(names[::-1], "")
    assert mended["a_b"] == "a_b" and len(set(mended.values())) == 3


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"exclude": ["plan"]}, ": exclude: the server has no tool named plan; did you mean plain"),
        ({"exclude": ["*"]}, ": include and exclude leave no tool"),
        ({"lock": "di"}, ": lock: no tool has a parameter di"),
        ({"tools": {"gett": {}}}, ": tools.gett: the server has no such tool; did you mean get?"),
        ({"tools": {"get": {"retry": 1}}}, ".tools.get: retry is not a key of this table"),
        ({"tools": {"add": {"cache_ttl_ms": 1}}}, ".tools.add: cache_ttl_ms is for reads"),
        ({"tools": {"add": {"name": "get"}}}, ".tools.add: the name get is taken"),
        ({"tools": {"put": {"key_parameter": "k"}}}, ".tools.put: key_parameter: it has no"),
    ],
)
async def test_a_wrong_key_is_refused(puppet, keys, says):
    assert (await refusal(puppet.tools(**keys), ConfigError)).startswith(f"mcp.s{says}")


async def test_two_servers_need_different_names(puppet):
    message = await refusal(loaded({"a": puppet.table, "b": puppet.table}), ConfigError)
    assert message.startswith("mcp.b.tools.get: the name get is taken by mcp.a.tools.get")
    async with loaded({"a": puppet.table, "b": puppet.table | {"prefix": "b_"}}) as tools:
        assert len(tools) == 8


async def test_a_write_that_takes_order_id_needs_a_key(puppet):
    puppet.script(listed("pay", "order_id", "requestId"))
    message = await refusal(puppet.tools(), ConfigError)
    assert message.startswith("mcp.s.tools.pay: it takes order_id") and "key_parameter" in message
    async with puppet.tools(tools={"pay": {"key_parameter": "requestId"}}) as tools:
        pay = tools["pay"]
        assert pay.spec.keyed and list(pay.spec.parameters["properties"]) == ["order_id"]
        assert (await call(pay))["args"] == {"requestId": call_of(pay, {}).idempotency_key}


async def test_a_tool_with_a_broken_schema_can_be_excluded(puppet):
    broken = {"type": "object", "properties": {"a": {"type": "text"}}}
    puppet.script(listed("bad", inputSchema=broken), listed("ok", inputSchema={"type": "object"}))
    assert "exclude the tool" in await refusal(puppet.tools(), ConfigError)
    async with puppet.tools(exclude=["bad"]) as tools:
        assert tools["ok"].spec.parameters["properties"] == {}
