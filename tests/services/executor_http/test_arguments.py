"""Every argument has a name of its own, and reaches the server as what was meant."""

import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

import parl
from parl_executor.tool import BadArguments
from tests.services.executor_http.support import content, description, run, save

FORM = "application/x-www-form-urlencoded"
PATCH, MERGE = "application/json-patch+json", "application/merge-patch+json"
STRATEGIC, APPLY = "application/strategic-merge-patch+json", "application/apply-patch+yaml"
OBJECT, ARRAY = {"type": "object"}, {"type": "array"}
FIELDS = OBJECT | {"properties": {"size": {"type": "integer"}}}
CHANGES = [{"op": "remove", "path": "/size"}]
NAMES = {
    "date<": "date_lt",
    "date>": "date_gt",
    "date<=": "date_lte",
    "date>=": "date_gte",
    "date!=": "date_ne",
    "date": "date",
    "name!~": "name_not_like",
    "created[gte]": "created_gte",
    "created[lte]": "created_lte",
    "price[>]": "price_gt",
    "ids[]": "ids_query",
    "ids": "ids",
    "$top": "top",
    "page.size": "page.size",
    "from": "from",
}


def patching(offered):
    body = {"required": True, "content": {name: {"schema": s} for name, s in offered.items()}}
    return description({"/": {"patch": {"requestBody": body}}})


def searching(names):
    parameters = [{"name": name, "in": "query", "schema": {"type": "string"}} for name in names]
    return description({"/": {"get": {"parameters": parameters}}})


@pytest.mark.parametrize(
    ("offered", "of_object", "of_list"),
    [
        (dict.fromkeys([APPLY, PATCH, MERGE, STRATEGIC], OBJECT), MERGE, PATCH),
        (dict.fromkeys([STRATEGIC, PATCH], OBJECT), STRATEGIC, PATCH),
        ({PATCH: ARRAY, MERGE: FIELDS}, MERGE, PATCH),
        ({f"{PATCH}; v=1": None, "application/*+json": None}, "application/json", f"{PATCH}; v=1"),
        ({"x/batch+json": ARRAY, "x/one+json": OBJECT}, "x/one+json", "x/batch+json"),
        ({PATCH: OBJECT}, PATCH, PATCH),
    ],
)
async def test_a_body_is_sent_under_the_type_that_fits_it(api, wire, offered, of_object, of_list):
    patch = (await api(patching(offered)))["patch"]
    for body, media_type in (({"size": 2}, of_object), (CHANGES, of_list), ([], of_list)):
        await run(patch, {"body": body})
        assert (wire.last.headers["content-type"], json.loads(wire.last.body)) == (media_type, body)
    with pytest.raises(BadArguments):
        await run(patch, {"body": "size"})


async def test_fields_are_never_sent_as_a_json_patch_and_a_table_may_fix_the_type(api, wire):
    document = patching(dict.fromkeys([PATCH, MERGE, STRATEGIC], FIELDS))
    for table in ({}, {"tools": {"patch": {"headers": {"Content-Type": STRATEGIC}}}}):
        await run((await api(document, **table))["patch"], {"size": 2})
    assert [seen.headers["content-type"] for seen in wire.seen] == [MERGE, STRATEGIC]


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    ("encoding", "value", "sent"),
    [
        ({}, [], "a="),
        ({"explode": False}, [], "a="),
        ({"style": "pipeDelimited"}, [], "a="),
        ({"style": "deepObject"}, [], "a="),
        ({"style": "deepObject"}, {"b": [], "c": [{"d": []}]}, "a[b]=&a[c][0][d]="),
        ({"style": "form"}, {"b": [], "c": {"d": 1}}, 'b=&c={"d":1}'),
        ({"style": "deepObject"}, {}, ""),
        ({}, None, ""),
    ],
)
async def test_an_empty_list_in_a_form_is_sent(api, wire, is_whole, encoding, value, sent):
    schema = {"properties": {"a": {}}, "additionalProperties": is_whole}
    body = content(schema, FORM, encoding={"a": encoding})
    post = (await api(description({"/": {"post": {"requestBody": body}}})))["post"]
    await run(post, {"body": {"a": value}} if is_whole else {"a": value})
    assert unquote(wire.last.body) == sent


async def test_a_tables_form_sends_an_empty_list_and_its_query_does_not(tool, wire):
    parameters = {"tags": "string[]", "only": {"type": "string[]", "in": "query"}}
    await run(await tool(body="form", parameters=parameters), {"tags": [], "only": []})
    assert (wire.last.target, wire.last.body) == ("/", b"tags=")


@pytest.mark.parametrize("order", [list, reversed])
async def test_names_with_operators_are_distinct_in_any_order(api, wire, order):
    get = (await api(searching(order(NAMES))))["get"]
    await run(get, {name: real for real, name in NAMES.items()})
    assert dict(parse_qsl(urlsplit(wire.last.target).query)) == {real: real for real in NAMES}
    assert get.spec.parameters["properties"]["ids_query"]["description"] == "Sent as ids[]."


async def test_a_plan_and_a_native_call_reach_each_parameter(app, wire, tmp_path):
    real = [*NAMES, "a^", "a$", "a*", "2fa", "[]", "x" * 70 + "[a]", "x" * 70 + "[b]"]
    table = {"file": save(tmp_path / "api.json", searching(real)), "url": wire.url}
    async with parl.connect(app, openapi={"a": table}, data_dir=":memory:") as client:
        (definition,) = await client.tool_definitions()
        args = dict(zip(definition["function"]["parameters"]["properties"], real, strict=True))
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in args)
        call = {"id": "a", "function": {"name": "get", "arguments": json.dumps(args)}}
        await client.run_tool_calls({"role": "assistant", "tool_calls": [call]})
        written = ", ".join(f"{name}={json.dumps(value)}" for name, value in args.items())
        assert (await client.run(plan=f"1. get({written})")).error is None
    queries = [dict(parse_qsl(urlsplit(seen.target).query)) for seen in wire.seen]
    assert queries == [{name: name for name in real}] * 2


async def test_a_table_keeps_the_names_that_its_author_chose(app, wire):
    parameters = {"date<": "string", "since": {"type": "string", "as": "created[gte]"}}
    table = {"url": wire.url + "/?date>={after}", "parameters": parameters}
    async with parl.connect(app, http={"t": table}, data_dir=":memory:") as client:
        assert (await client.run(plan='1. t("a", "date<"="b", since="c")')).error is None
    assert unquote(wire.last.target) == "/?date>=a&date<=b&created[gte]=c"
