"""An API's operations as tools: their names, their profiles, and what they send."""

import json
import re
from pathlib import Path

import pytest

from parl_executor.declaring.schemas import check_schema
from parl_executor.tool import BadArguments
from parl_schemas.errors import ConfigError
from tests.services.executor_http.support import NOWHERE, content, description, run

PUBLIC = Path(__file__).parent / "public"
LIST, OBJECT = ["blue", "a,b"], {"R": 100, "G": 200}
ID = {"name": "id", "in": "path", "schema": {"type": "integer"}}
PETS = description(
    {
        "/pets": {
            "get": {"operationId": "list", "tags": ["read"]},
            "post": {"operationId": "add"},
        },
        "/pets/{id}": {
            "parameters": [ID],
            "get": {"operationId": "show", "tags": ["read"]},
            "put": {
                "operationId": "replace",
                "parameters": [{"name": "idempotency-key", "in": "header", "required": True}],
            },
            "delete": {"operationId": "remove"},
        },
    }
)


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "sent"),
    [
        ("path", None, None, LIST, "blue,a%2Cb"),
        ("path", "simple", False, OBJECT, "R,100,G,200"),
        ("path", "simple", True, OBJECT, "R=100,G=200"),
        ("path", "label", False, LIST, ".blue,a%2Cb"),
        ("path", "label", True, OBJECT, ".R=100.G=200"),
        ("path", "matrix", False, 5, ";c=5"),
        ("path", "matrix", False, OBJECT, ";c=R,100,G,200"),
        ("path", "matrix", True, LIST, ";c=blue;c=a%2Cb"),
        ("path", "matrix", True, OBJECT, ";R=100;G=200"),
        ("query", None, None, LIST, "?c=blue&c=a%2Cb"),
        ("query", None, None, OBJECT, "?R=100&G=200"),
        ("query", None, None, "", "?c="),
        ("query", "form", False, LIST, "?c=blue,a%2Cb"),
        ("query", "form", False, [], ""),
        ("query", "spaceDelimited", None, LIST, "?c=blue%20a%2Cb"),
        ("query", "pipeDelimited", None, OBJECT, "?c=R%7C100%7CG%7C200"),
        ("query", "deepObject", True, {"a": {"b": [1]}}, "?c%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("header", None, None, ["a b", True], "a b,true"),
        ("header", "simple", True, OBJECT, "R=100,G=200"),
    ],
)
async def test_parameters_are_spelt_in_their_style(api, wire, place, style, explode, value, sent):
    parameter = {"name": "c", "in": place, "style": style, "explode": explode, "schema": {}}
    path = "/{c}" if place == "path" else "/"
    (get,) = (await api(description({path: {"get": {"parameters": [parameter]}}}))).values()
    await run(get, {"c": value})
    assert (wire.last.headers["c"] if place == "header" else wire.last.target[1:]) == sent


async def test_a_label_cannot_make_a_dot_segment(api):
    parameter = {"name": "c", "in": "path", "style": "label"}
    (get,) = (await api(description({"/a/{c}": {"get": {"parameters": [parameter]}}}))).values()
    with pytest.raises(BadArguments):
        await run(get, {"c": "."})


async def test_arguments_get_names_that_a_plan_can_spell_and_go_back_to_their_own(api, wire):
    fields = {"id": {"type": "string"}, "@type": {}, "made": {"readOnly": True}}
    operation = {
        "parameters": [
            {"name": "page[size]", "in": "query"},
            {"name": "id", "in": "query", "required": True, **content({"type": "object"})},
            {"name": "id", "in": "path", "schema": {"type": "string"}},
            {"name": "theme", "in": "cookie"},
        ],
        "requestBody": content(
            {"properties": fields, "required": ["id", "made"]}, "application/merge-patch+json"
        ),
    }
    paths = {"/{shop}/{id}": {"parameters": [ID], "patch": operation}}
    (patch,) = (await api(description(paths), url=f"{wire.url}/v1/")).values()
    names = ["shop", "id", "id_query", "id_body", "page_size", "type"]
    assert list(patch.spec.parameters["properties"]) == names
    assert patch.spec.parameters["required"] == names[:4]
    await run(patch, dict(zip(names, ["s", "p", {"q": 1}, "b", 5, None], strict=True)))
    assert wire.last.target == "/v1/s/p?id=%7B%22q%22%3A1%7D&page%5Bsize%5D=5"
    assert json.loads(wire.last.body) == {"id": "b", "@type": None}
    assert wire.last.headers["content-type"] == "application/merge-patch+json"


@pytest.mark.parametrize(
    ("body", "args", "sent"),
    [
        (content({"type": "array"}), {"body": [1]}, b"[1]"),
        (content({"oneOf": [{"type": "object"}, {}]}), {"body": {"a": 1}}, b'{"a":1}'),
        (content({"properties": {"a": {}}}), {}, b"{}"),
        (content({"properties": {"a": {}}}) | {"required": False}, {}, b""),
        (content({"type": "object"}, "application/xml"), {"body": "<a/>"}, b"<a/>"),
        (
            content(
                {"properties": {"a": {}, "b": {"type": "object"}, "c": {"type": "object"}}},
                "application/x-www-form-urlencoded",
                encoding={"b": {"style": "deepObject"}},
            ),
            {"a": [1, 2], "b": {"x": 1}, "c": {}},
            b"a=1&a=2&b%5Bx%5D=1&c=%7B%7D",
        ),
    ],
)
async def test_bodies(api, wire, body, args, sent):
    (post,) = (await api(description({"/": {"post": {"requestBody": body}}}))).values()
    await run(post, args)
    assert wire.last.body == sent


async def test_an_upload_is_left_out_with_a_warning_unless_it_is_asked_for(api, caplog):
    upload = {"operationId": "upload", "requestBody": content({}, "multipart/form-data")}
    document = description({"/": {"get": {}, "post": upload}})
    assert list(await api(document)) == ["get"]
    assert "upload takes a body of multipart/form-data" in caplog.text
    with pytest.raises(ConfigError, match=r"tools\.upload: it takes a body of multipart"):
        await api(document, include=["upload"])


async def test_every_operation_gets_a_name_whatever_the_order_of_the_file(api):
    ids = {
        "/a": "repos/get",
        "/b": "find pet by id",
        "/c": "2fa",
        "/d": "join",
        "/e": "twin",
        "/f": "twin",
        "/g/{id}": None,
        "/h-i": "!",
        "/h_i": None,
        "/j": "x" * 200,
        "/k": 7,
    }
    paths = {path: {"get": {"operationId": id}} for path, id in ids.items()}
    names = list(await api(description(paths)))
    assert names[:7] == [
        "repos_get",
        "find_pet_by_id",
        "_2fa",
        "join_",
        "get_e",
        "get_f",
        "get_g_id",
    ]
    assert len(names) == len(ids)
    assert list(await api(description(dict(reversed(paths.items()))))) == names[::-1]


async def test_include_exclude_prefix_and_an_operations_own_table(api):
    own = {"GET /pets/{id}": {"name": "pet", "description": "One.", "check": True, "retries": 9}}
    found = await api(PETS, include=["tag:read", "re*"], exclude=["PUT *"], prefix="p.", tools=own)
    assert list(found) == ["p.list", "pet", "p.remove"]
    pet = found["pet"]
    assert (pet.spec.description, pet.is_check, pet.spec.profile.retries) == ("One.", True, 9)
    assert pet.where == "openapi.a.tools.GET /pets/{id}"


async def test_an_apis_defaults_go_to_the_operations_that_they_fit(api):
    defaults = {
        "cache_ttl_ms": 5,
        "approval": True,
        "lock": "id",
        "implicit_deps": ["list", "show"],
    }
    found = await api(PETS, max_qps=3, tools={"show": {"max_qps": 4}}, **defaults)
    profiles = {name: tool.spec.profile for name, tool in found.items()}
    assert {n for n, p in profiles.items() if p.cache_ttl_ms} == {"list", "show"}
    assert {n for n, p in profiles.items() if p.approval} == {"add", "replace", "remove"}
    assert {n for n, p in profiles.items() if not p.lock} == {"list", "add"}
    assert {n for n, p in profiles.items() if not p.implicit_deps} == {"list", "show"}
    assert [p.max_qps for p in profiles.values()] == [3, 3, 4, 3, 3]

    add = (await api(PETS, idempotent=True, cache_ttl_ms=5))["add"].spec.profile
    assert (add.idempotent, add.has_effects, add.cache_ttl_ms) == (True, True, None)


async def test_a_post_that_is_safe_to_repeat_is_not_thereby_spared_approval_or_cached(api):
    async def add(**own):
        found = await api(PETS, approval=True, cache_ttl_ms=5, tools={"add": own})
        return found["add"].spec.profile.approval, found["add"].spec.profile.cache_ttl_ms

    assert await add(idempotent=True) == (True, None)
    assert await add(idempotent=True, effects=False) == (False, 5)


async def test_a_write_is_keyed_only_if_the_description_or_the_table_says_so(api):
    async def keyed(**table):
        return {name for name, tool in (await api(PETS, **table)).items() if tool.spec.keyed}

    assert await keyed() == {"replace"}
    assert await keyed(tools={"add": {"keyed": True}, "replace": {"keyed": False}}) == {"add"}
    assert list((await api(PETS))["replace"].spec.parameters["properties"]) == ["id"]


async def test_the_server_is_the_nearest_one_with_its_variables(api, wire):
    variables = {"port": {"default": 1}, "v": {"default": "v1", "enum": ["v1", "v2"]}}
    paths = {"/a": {"get": {}}, "/b": {"servers": [{"url": f"{wire.url}/own"}], "get": {}}}
    servers = [{"url": "http://127.0.0.1:{port}/{v}", "variables": variables}]
    document, port = description(paths, servers=servers), int(wire.url.rpartition(":")[2])
    for table in ({"url": None, "variables": {"port": port}}, {}):
        for get in (await api(document, **table)).values():
            await run(get)
    assert [seen.target for seen in wire.seen] == ["/v1/a", "/own/b", "/a", "/b"]
    with pytest.raises(ConfigError, match=r"variables\.v: expected one of v1, v2"):
        await api(document, url=None, variables={"v": "v3"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"file": "missing.yaml"}, ": missing.yaml: can't be read: No such file"),
        ({"file": f"{NOWHERE}/openapi.json"}, ": file: a URL is never fetched"),
        ({"url": None}, ": url: give one"),
        ({"include": ["lisst"]}, ": include: no operation matches lisst; did you mean list?"),
        ({"exclude": ["*"]}, ": no operation of"),
        ({"variables": {"v": "1"}}, ": variables.v: the server has no such variable"),
        ({"max_qps": -1}, ": max_qps: Input should be greater than 0"),
        ({"lock": "idd"}, ": lock: no tool has a parameter idd; did you mean id?"),
        ({"tools": {"ad": {}}}, ": tools.ad: "),
        ({"tools": {"add": {}}, "exclude": ["add"]}, ": tools.add: include or exclude leaves"),
        ({"tools": {"add": {"cache_ttl_ms": 1}}}, ".tools.add: cache_ttl_ms is for reads"),
        ({"tools": {"add": {"retrys": 1}}}, ".tools.add: retrys is not a key of this table"),
        ({"tools": {"add": {"name": "list"}}}, ".tools.add: the name list is taken by openapi.a"),
    ],
)
async def test_a_bad_table_is_refused_with_its_key_and_the_cause(api, table, message):
    with pytest.raises(ConfigError, match="^" + re.escape(f"openapi.a{message}")):
        await api(PETS, **table)


async def test_public_descriptions(tools, wire):
    files = {"pets": "petstore.json", "galaxy": "galaxy.yaml", "loops": "circular.json"}
    found = await tools(
        openapi={
            name: {"file": str(PUBLIC / file), "url": wire.url, "prefix": f"{name}."}
            for name, file in files.items()
        }
    )
    assert len(found) == 4 + 8 + 4
    for tool in found.values():
        check_schema(tool.spec.parameters)
        check_schema({"properties": {"result": tool.spec.returns or {}}})
    await run(found["pets.findPets"], {"tags": ["a", "b"], "limit": 2})
    assert wire.last.target == "/pets?tags=a&tags=b&limit=2"
    assert list(found["pets.addPet"].spec.returns["properties"]) == ["name", "tag", "id"]
    await run(found["galaxy.updatePlanet"], {"planetId": 4, "name": "Mars"})
    assert (wire.last.method, wire.last.target) == ("PUT", "/planets/4")
    assert json.loads(wire.last.body) == {"name": "Mars"}
