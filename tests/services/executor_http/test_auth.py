"""Credentials come from the environment, go to the server, and show nowhere else."""

import json
import traceback
from base64 import b64encode
from urllib.parse import quote

import pytest

from parl_executor.tool import BadArguments
from parl_schemas.errors import ConfigError, ToolError
from tests.services.executor_http.support import DROP, description, reply, run

SECRET = 'sesame/open+"0123456789'
BASIC = b64encode(f"me:{SECRET}".encode()).decode()
WAYS = [
    {"bearer": "$SHOP_KEY"},
    {"basic": "me:$SHOP_KEY"},
    {"header": {"X-Key": "Token ${SHOP_KEY}"}},
    {"query": {"key": "$SHOP_KEY"}},
]


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET + "\n")
    monkeypatch.delenv("SHOP_UNSET", raising=False)


async def test_each_kind_reaches_the_server(tool, wire):
    for auth in WAYS:
        await run(await tool(auth=auth))
    bearer, basic, header, query = wire.seen
    assert bearer.headers["authorization"] == f"Bearer {SECRET}"
    assert basic.headers["authorization"] == f"Basic {BASIC}"
    assert header.headers["x-key"] == f"Token {SECRET}"
    assert query.target == f"/?key={quote(SECRET, safe='')}"


@pytest.mark.parametrize("auth", WAYS)
async def test_no_error_result_or_spec_shows_a_secret(tool, wire, auth):
    read = await tool(auth=auth)

    def echo(seen):
        return json.dumps([seen.target, seen.headers]).encode()

    shown = [read.spec.model_dump_json()]
    for wire.answer in (
        lambda seen: reply(401, echo(seen)),
        lambda seen: reply(302, Location=f"/login{seen.target}"),
        lambda seen: echo(seen) + b"\r\n\r\n",
        reply(500, b"x" * 480 + SECRET.encode()),
        DROP,
    ):
        with pytest.raises(ToolError) as raised:
            await run(read)
        shown += traceback.format_exception(raised.value)
    wire.answer = lambda seen: reply(200, echo(seen))
    shown.append(str(await run(read)))
    assert "***" in shown[-1]
    assert not [text for text in shown if "sesame" in text or BASIC[:12] in text]


@pytest.mark.parametrize("basic", ["$SHOP_KEY:", "$SHOP_KEY:X"])
async def test_a_key_that_goes_as_the_user_is_masked(tool, wire, basic):
    wire.answer = reply(401, f"X: bad key {SECRET}".encode())
    with pytest.raises(ToolError, match=r"X: bad key \*\*\*$"):
        await run(await tool(auth={"basic": basic}))


async def test_a_short_secret_is_masked_in_errors_but_does_not_change_results(
    tool, wire, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", "test")
    read = await tool(auth=WAYS[0])
    wire.answer = reply(body=b'"latest"')
    assert await run(read) == "latest"
    wire.answer = reply(401, b"bad key test")
    with pytest.raises(ToolError, match=r"bad key \*\*\*$"):
        await run(read)


@pytest.mark.parametrize(
    ("auth", "message"),
    [
        ({"bearer": "$SHOP_UNSET"}, "auth.bearer: the environment variable SHOP_UNSET is not set"),
        ({"bearer": SECRET}, "auth.bearer: name an environment variable"),
        (SECRET, "auth: Input should be"),
        ({"basic": "$SHOP_KEY"}, "auth.basic: expected a colon"),
        (
            {"bearer": "$SHOP_KEY", "basic": "a:$SHOP_KEY"},
            "auth.basic: the header Auth",
        ),
    ],
)
async def test_bad_auth_is_refused_at_start_up_without_its_value(tool, auth, message):
    with pytest.raises(ConfigError, match=f"^http.t: {message}") as raised:
        await tool(auth=auth)
    assert "sesame" not in str(raised.value)


async def test_an_argument_cannot_replace_credentials(tool, api, wire):
    auth = {"query": {"key": "$SHOP_KEY"}, "header": {"X-Key": "$SHOP_KEY"}}
    for parameters in ({"key": "string"}, {"x-key": {"in": "header"}}):
        with pytest.raises(ConfigError, match="an argument can't set"):
            await tool(auth=auth, parameters=parameters)
    read = await tool("/?user=1", auth=auth, parameters={"filter": "object"})
    for key in ("key", "KEY", "key[]", "user"):
        with pytest.raises(BadArguments, match="is not this object's to set"):
            await run(read, {"filter": {key: "mine"}})

    names = ("x-key", "Authorization", "Host", "Content-Length", "X-Request-Id", "Cookie")
    parameters = [{"name": name, "in": "header", "required": True} for name in names]
    parameters.append({"name": "key", "in": "query"})
    (get,) = (
        await api(description({"/": {"get": {"parameters": parameters}}}), auth=auth)
    ).values()
    assert get.spec.parameters["properties"] == {}
    assert not wire.seen
