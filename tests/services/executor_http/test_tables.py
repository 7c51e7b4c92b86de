"""A tool from a few lines of parl.toml: what it sends, and what is refused."""

import json
import re
import tomllib

import pytest

from parl_executor.tool import BadArguments
from parl_executor_http.loading import load
from parl_schemas.errors import ConfigError
from parl_schemas.settings import load_settings
from tests.harness.fleet import ROOT
from tests.services.executor_http.support import NOWHERE, call_of, reply, run


async def test_a_url_is_all_that_a_read_needs(tool, wire):
    weather = await tool("/météo/{city}?v=2&days={days}&q=in:{area}")
    wire.answer = reply(body=b'{"temp": 12}')
    assert await run(weather, {"city": "São Paulo", "days": 3.0, "area": "a&b"}) == {"temp": 12}
    assert wire.last.target == "/m%C3%A9t%C3%A9o/S%C3%A3o%20Paulo?v=2&q=in:a%26b&days=3"
    spec = weather.spec
    assert list(spec.parameters["properties"]) == ["city", "days", "area"]
    assert (spec.profile.idempotent, spec.profile.has_effects, spec.warms) == (True, False, True)
    assert (wire.last.method, wire.last.body) == ("GET", b"")


async def test_short_forms_give_types_choices_defaults_and_places(tool, wire):
    search = await tool(
        "/{id}",
        headers={"Accept": "text/x"},
        parameters={
            "id": "integer",
            "tags": "string[]?",
            "sort": ["new", "old"],
            "limit": {"type": "integer", "default": 10, "maximum": 50},
            "exact": {"type": "boolean?", "as": "is-exact"},
            "region": {"type": "string?", "in": "header", "as": "X-Region"},
            "v": {"const": 2},
        },
    )
    assert search.spec.parameters["required"] == ["id", "sort"]
    await run(search, {"id": 1, "sort": "new", "tags": None, "region": None})
    assert (wire.last.target, wire.last.headers["accept"]) == ("/1?sort=new&limit=10&v=2", "text/x")
    await run(search, {"id": 1, "sort": "old", "tags": ["a", "b"], "exact": False, "region": "eu"})
    assert wire.last.target == "/1?tags=a&tags=b&sort=old&limit=10&is-exact=false&v=2"
    assert wire.last.headers["x-region"] == "eu"
    for wrong in ({"id": "1"}, {"sort": "x"}, {"limit": 51}, {"v": 3}, {"other": 1}):
        with pytest.raises(BadArguments):
            await run(search, {"id": 1, "sort": "new"} | wrong)


async def test_a_body_is_json_or_a_form_or_one_argument(tool, wire):
    parameters = {"text": "string", "n": "any?", "dry": {"type": "boolean", "in": "query"}}
    args = {"text": "a b&c=é", "n": None, "dry": True}
    await run(await tool(method="post", parameters=parameters), args)
    assert (wire.last.target, wire.last.headers["content-type"]) == (
        "/?dry=true",
        "application/json",
    )
    assert json.loads(wire.last.body) == {"text": "a b&c=é", "n": None}
    await run(await tool(body="form", parameters=parameters), args)
    assert (wire.last.method, wire.last.body) == ("POST", b"text=a%20b%26c%3D%C3%A9")
    assert wire.last.headers["content-type"] == "application/x-www-form-urlencoded"
    whole = await tool(method="PUT", parameters={"rows": {"type": "array", "in": "whole_body"}})
    await run(whole, {"rows": [1, 2]})
    assert wire.last.body == b"[1,2]"
    await run(await tool(method="POST"))
    assert wire.last.body == b"" and "content-type" not in wire.last.headers


async def test_parameters_may_be_a_whole_json_schema(tool, wire):
    schema = {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/n"}, "b": {"type": "string"}},
        "required": ["a"],
        "$defs": {"n": {"type": "integer"}},
    }
    read = await tool(parameters=schema)
    await run(read, {"a": 1})
    assert wire.last.target == "/?a=1"
    with pytest.raises(BadArguments):
        await run(read, {"a": "x"})


@pytest.mark.parametrize(
    ("table", "idempotent", "effects"),
    [
        ({"method": "HEAD"}, True, False),
        ({"approval": True}, True, True),
        ({"idempotent": False}, False, True),
        *[({"method": method}, False, True) for method in ("POST", "PUT", "PATCH", "DELETE")],
        ({"method": "PUT", "idempotent": True}, True, True),
        ({"method": "POST", "idempotent": True, "cache_ttl_ms": 5}, True, False),
    ],
)
async def test_the_method_seeds_the_profile(tool, table, idempotent, effects):
    spec = (await tool(**table)).spec
    assert (spec.profile.idempotent, spec.profile.has_effects) == (idempotent, effects)
    assert not spec.keyed


@pytest.mark.parametrize(
    "value",
    [
        *("", "/", "a/b", "a\\b", "%2F", "//other", "../admin"),
        *("..", ".", "%2e%2e", "..;x", "..?x", "..#", "..\0x", ".\t.", ".\n."),
    ],
)
async def test_an_argument_cannot_leave_its_path_segment(tool, value):
    read = await tool("/users/{id}/name")
    with pytest.raises(BadArguments, match="id: a part of the path"):
        read.bind(call_of(read, {"id": value}))


async def test_other_characters_of_a_path_are_escaped(tool, wire):
    read = await tool("/{id}/name")
    await run(read, {"id": "a?b#c@d:e%41;\r\n{id}"})
    assert wire.last.target == "/a%3Fb%23c%40d%3Ae%2541%3B%0D%0A%7Bid%7D/name"
    with pytest.raises(BadArguments):
        await run(await tool("/x/{a}{b}"), {"a": ".", "b": "."})


async def test_a_slash_is_sent_encoded_where_the_table_allows_it(tool, wire):
    read = await tool("/projects/{id}", encoded_slashes=True)
    await run(read, {"id": "group/name"})
    assert wire.last.target == "/projects/group%2Fname"
    for value in ("group/../x", "/", "a//b"):
        with pytest.raises(BadArguments):
            await run(read, {"id": value})


@pytest.mark.parametrize("value", ["a\r\nAuthorization: x", "a\nb", "a\0", "a\x85"])
async def test_an_argument_cannot_add_a_header(tool, value):
    read = await tool(parameters={"note": {"type": "string", "in": "header"}})
    with pytest.raises(BadArguments, match="control character"):
        read.bind(call_of(read, {"note": value}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"url": None}, "url: Input should be a valid string"),
        ({"url": "localhost/x"}, "url: expected a URL that starts with http"),
        ({"url": "http://{host}/x"}, "url: an argument can't choose the host"),
        ({"url": NOWHERE + "{path}"}, "url: an argument can't choose the host"),
        ({"url": "http://me:pw@127.0.0.1/"}, "url: it holds a user name"),
        ({"url": "http://127.0.0.1:port/"}, "url: its host or its port is not valid"),
        ({"url": NOWHERE + "/{a"}, "url: a brace is not part of a {placeholder}"),
        ({"url": NOWHERE + "/?{key}=1"}, "url: a placeholder can't be a key"),
        ({"metod": "GET"}, "metod is not a key of this table; did you mean method?"),
        ({"method": "FETCH"}, "method: Input should be"),
        ({"max_qps": 0}, "max_qps: Input should be greater than 0"),
        ({"method": "PUT", "cache_ttl_ms": 1}, "cache_ttl_ms is for reads"),
        ({"method": "GET", "body": "json"}, "body: a GET has no body"),
        ({"keyed": "false"}, "keyed: write true or false without quotes"),
        ({"keyed": "Host"}, "keyed: the header Host has another use"),
        ({"returns": {"type": "thing"}}, "returns.type is not valid JSON Schema"),
        ({"headers": {"Host": "x"}}, "headers.Host: the engine sets this header"),
        ({"headers": {"A b": "x"}}, "headers.A b: 'A b' can't be the name of a header"),
        ({"headers": {"Authorization": "x"}}, "headers.Authorization: use auth"),
        ({"parameters": {"n": "int"}}, "parameters.n: int is not a type"),
        ({"parameters": {"n": 3}}, "parameters.n: expected a type"),
        ({"parameters": {"n": {"defualt": 3}}}, "parameters.n: defualt is not a key"),
        ({"parameters": {"n": {"required": False}}}, "parameters.n: a parameter is required"),
        ({"parameters": {"n": {"type": "string", "default": 3}}}, "parameters.n: 3 is not of"),
        ({"parameters": {"n": {"in": "body"}}}, "parameters.n: a GET has no body"),
        ({"parameters": {"n": {"style": "label"}}}, "parameters.n: style: in the query"),
        ({"parameters": {"host": {"in": "header"}}}, "parameters.host: an argument can't set"),
        ({"url": NOWHERE + "/{n}", "parameters": {"n": "string?"}}, "parameters.n: the url needs"),
        ({"method": "POST", "parameters": {"order_id": "string"}}, "it takes order_id but is not"),
        ({"batch": {"tool": "x", "argument": "y"}}, "batch.tool: no tool of this kind is named x"),
    ],
)
async def test_a_bad_table_is_refused_with_its_key_and_the_cause(tools, table, message):
    with pytest.raises(ConfigError, match="^" + re.escape(f"http.t: {message}")):
        await tools(http={"t": {"url": NOWHERE} | table})


async def test_a_refusal_names_the_file(tmp_path, monkeypatch):
    (tmp_path / "parl.toml").write_text(f'[http.price]\nurl = "{NOWHERE}"\nretries = -1\n')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=r"^parl\.toml: http\.price: retries: "):
        async with load(load_settings()):
            pass


async def test_the_manuals_tables_load(tools, monkeypatch):
    text = (ROOT / "docs/reference/http.md").read_text(encoding="utf-8")
    settings = tomllib.loads("\n".join(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)))
    for name in re.findall(r"\$([A-Z_]+)", text):
        monkeypatch.setenv(name, "secret")
    monkeypatch.chdir(ROOT / "tests" / "services" / "executor_http" / "public")
    assert {"weather", "charge", "refund", "pets.addPet"} <= (await tools(**settings)).keys()
