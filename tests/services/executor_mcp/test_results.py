"""What a plan sees of a reply, and what each kind of failure says about the call."""

import pytest

from parl_executor.tool import BadArguments
from parl_schemas.errors import BadOutput, NotApplied, PermanentError, Refused, ToolError
from tests.services.executor_mcp.support import READ, Peer, call, call_of, failure, listed, loaded

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
WRAPPED = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}


def says(*texts, **fields):
    return {"result": {"content": [{"type": "text", "text": text} for text in texts]} | fields}


@pytest.fixture(scope="module", params=["stdio", "http"])
async def shop(request, tmp_path_factory):
    peer = Peer(tmp_path_factory.mktemp("shop"), "shop", request.param)
    async with peer, peer.tools() as tools:
        yield tools


@pytest.fixture(scope="module")
async def tools(tmp_path_factory):
    async with Peer(tmp_path_factory.mktemp("puppet"), transport="http") as peer:
        peer.script(
            listed("read", **READ),
            listed("write"),
            listed("put", annotations={"idempotentHint": True}),
            listed("careful"),
            listed("count", outputSchema=COUNT),
            listed("text", outputSchema=WRAPPED),
            listed("json", outputSchema=WRAPPED),
            listed("raw"),
        )
        await peer.restart()
        own = {
            "careful": {"errors": "failed"},
            "json": {"output": "json"},
            "raw": {"output": "text"},
        }
        async with peer.tools(tools=own) as tools:
            yield tools


async def test_a_structured_result_is_the_value_that_the_function_returned(shop):
    assert await call(shop["price"], item="tea") == 300
    assert await call(shop["describe"], name="tea") == {"name": "tea", "cents": 450}
    assert await call(shop["stock"]) == [{"name": "tea", "cents": 450}]
    assert await call(shop["same"], value=None) is None
    assert await call(shop["photo"]) == {"type": "image", "data": "cG5n", "mimeType": "image/png"}


async def test_the_output_schema_describes_that_value(shop):
    assert shop["price"].spec.description == "The price of an item, in cents."
    assert shop["price"].spec.returns["type"] == "integer"
    assert list(shop["describe"].spec.returns["properties"]) == ["name", "cents"]
    returns = shop["stock"].spec.returns
    assert returns["items"] == {"$ref": "#/$defs/Item"} and "Item" in returns["$defs"]
    assert shop["photo"].spec.returns is None


async def test_a_result_of_megabytes_arrives(shop):
    assert len((await call(shop["describe"], name="x" * 1_200_000))["name"]) == 1_200_000


async def test_wrong_arguments_are_not_sent(shop):
    with pytest.raises(BadArguments, match="item: 3 is not of type 'string'"):
        await call(shop["price"], item=3)


async def test_the_idempotency_key_is_hidden_and_filled(shop):
    charge = shop["charge"]
    assert charge.spec.keyed
    assert list(charge.spec.parameters["properties"]) == charge.spec.parameters["required"]
    assert charge.spec.parameters["required"] == ["order_id"]
    key = await call(charge, order_id="7", idempotency_key="from the plan")
    assert key == call_of(charge, {}).idempotency_key


async def test_an_exception_fails_a_read_and_leaves_a_write_in_doubt(shop):
    error = await failure(call(shop["price"], item="nothing"))
    assert type(error) is Refused and "there is no such item" in str(error)
    assert type(await failure(call(shop["ship"]))) is ToolError


@pytest.mark.parametrize(
    ("tool", "reply", "value"),
    [
        ("read", says(), None),
        ("read", says("hello"), "hello"),
        ("read", says("42"), "42"),
        ("read", says("[FILE] a.txt"), "[FILE] a.txt"),
        ("read", says("[NaN]"), "[NaN]"),
        ("read", says(' {"a": [1]}'), {"a": [1]}),
        ("read", says("found:", '{"a": 1}'), ["found:", {"a": 1}]),
        ("read", says("two", structuredContent={"result": 2}), {"result": 2}),
        ("count", says('{"n": 2}'), {"n": 2}),
        ("text", says("hello"), "hello"),
        ("text", says(structuredContent={"result": "[1]"}), "[1]"),
        ("json", says("[1]", structuredContent={"result": "[1]"}), [1]),
        ("raw", says("[1]", "[2]"), "[1]\n[2]"),
    ],
)
async def test_what_a_plan_sees(tools, tool, reply, value):
    assert await call(tools[tool], reply=reply) == value


def error(code):
    return {"error": {"code": code, "message": "no"}}


@pytest.mark.parametrize(
    ("tool", "reply", "kind"),
    [
        ("read", says("no", isError=True), Refused),
        ("put", says("no", isError=True), PermanentError),
        ("write", says("no", isError=True), ToolError),
        ("careful", says(isError=True), PermanentError),
        ("read", error(-32602), Refused),
        ("write", error(-32602), ToolError),
        ("read", error(-32601), Refused),
        ("write", error(-32601), ToolError),
        ("read", error(-32603), ToolError),
        ("careful", error(-32603), ToolError),
        ("write", error(-32020), ToolError),
        ("write", {"result": {"content": 3}}, ToolError),
        ("count", says(structuredContent={"n": "two"}), BadOutput),
        ("count", says("done"), BadOutput),
        ("json", says("done"), BadOutput),
    ],
)
async def test_what_a_failure_means(tools, tool, reply, kind):
    assert type(await failure(call(tools[tool], reply=reply))) is kind


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, Refused), (413, Refused), (429, NotApplied), *((s, ToolError) for s in (202, 408, 503))],
)
async def test_what_an_http_status_means(tools, status, kind):
    assert type(await failure(call(tools["write"], status=status))) is kind


async def test_an_answer_that_is_not_mcp_is_not_quoted(tools):
    error = await failure(call(tools["write"], reply={"jsonrpc": "private"}))
    assert type(error) is ToolError and str(error).startswith("the answer is not valid MCP (")


async def test_retry_after_is_passed_on(tools):
    error = await failure(call(tools["write"], status=429, headers={"retry-after": "3"}))
    assert error.retry_after_ms == 3000 and "HTTP 429" in str(error)


async def test_a_result_does_not_repeat_the_servers_token(remote, monkeypatch):
    monkeypatch.setenv("TOKEN", token := "a-token-of-some-length")
    async with loaded({"s": remote.table | {"auth": {"bearer": "$TOKEN"}}}) as tools:
        assert await call(tools["read"], reply=says(f"next?key={token}")) == "next?key=***"
