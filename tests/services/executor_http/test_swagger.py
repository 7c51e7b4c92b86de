"""Swagger 2.0 descriptions as tools."""

import json
from urllib.parse import unquote

import pytest

import parl
from parl_executor.tool import BadArguments
from parl_schemas.errors import ConfigError
from tests.services.executor_http.support import reply, run, save

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
STRINGS = {"type": "array", "items": {"type": "string"}}
HARBOUR = """\
swagger: 2.0
host: HOST
basePath: /v1/
schemes: [http]
consumes: [application/xml, application/json]
produces: [application/vnd.harbour+json]
parameters:
  port: {name: port, in: path, required: true, type: string}
responses:
  Boat: {description: One boat., schema: {$ref: '#/definitions/Boat'}}
definitions:
  Boat:
    type: object
    required: [name]
    properties:
      id: {type: integer, readOnly: true}
      name: {type: string}
      berth: {type: integer, x-nullable: true}
paths:
  /{port}/boats:
    parameters:
      - $ref: '#/parameters/port'
      - {name: limit, in: query, type: string}
    get:
      operationId: boats
      parameters:
        - {name: limit, in: query, type: integer, maximum: 9, description: How many.}
        - {name: kinds, in: query, type: array, items: {type: string}, enum: [tug, yawl]}
      responses:
        200: {schema: {type: array, items: {$ref: '#/definitions/Boat'}}}
        x-note: 1
    post:
      operationId: moor
      parameters:
        - {name: boat, in: body, required: true, schema: {$ref: '#/definitions/Boat'}}
        - {name: Idempotency-Key, in: header, type: string}
      responses:
        201: {$ref: '#/responses/Boat'}
"""


def swagger(*parameters, path="/", root=None, **operation):
    post = {"operationId": "post", "parameters": parameters} | operation
    return {"swagger": "2.0", "paths": {path: {"post": post}}} | (root or {})


def field(name, **more):
    return {"name": name, "in": "formData", "type": "string"} | more


async def test_a_plan_calls_a_swagger_api_at_its_own_host(app, wire, tmp_path):
    file = save(tmp_path / "api.yaml", HARBOUR.replace("HOST", wire.url.removeprefix("http://")))
    wire.answer = lambda seen: reply(body=b'{"id": 7}' if seen.body else b'[{"name": "Ida"}]')
    plan = """
        1. boats("hull", limit=2, kinds=["tug", "yawl"])
        2. moor("cork", $1[0].name, berth=null)
        3. finish($2.id)"""
    async with parl.connect(app, openapi={"a": {"file": file}}, data_dir=":memory:") as client:
        assert (await client.run(plan=plan)).answer == 7
    read, write = wire.seen
    assert read.target == "/v1/hull/boats?limit=2&kinds=tug,yawl"
    assert read.headers["accept"] == "application/vnd.harbour+json"
    assert (write.target, write.headers["content-type"]) == ("/v1/cork/boats", "application/json")
    assert json.loads(write.body) == {"name": "Ida", "berth": None}


async def test_its_schemas_and_profiles_are_read(api):
    boats, moor = (await api(HARBOUR)).values()
    limit = {"type": "integer", "maximum": 9, "description": "How many."}
    assert boats.spec.parameters["properties"]["limit"] == limit
    assert moor.spec.parameters["required"] == ["port", "name"]
    assert list(moor.spec.returns["properties"]) == ["id", "name", "berth"]
    assert boats.spec.profile.idempotent and moor.spec.keyed and not moor.spec.profile.idempotent
    with pytest.raises(BadArguments, match="kinds"):
        await run(boats, {"port": "hull", "kinds": ["raft"]})


@pytest.mark.parametrize(
    ("place", "spelling", "sent"),
    [
        ("query", None, "/?c=a,b"),
        ("query", "ssv", "/?c=a%20b"),
        ("query", "tsv", "/?c=a%09b"),
        ("query", "pipes", "/?c=a%7Cb"),
        ("query", "multi", "/?c=a&c=b"),
        ("path", "csv", "/a,b"),
        ("path", "pipes", "/a%7Cb"),
        ("header", "ssv", "a b"),
        ("formData", None, "c=a,b"),
        ("formData", "multi", "c=a&c=b"),
    ],
)
async def test_a_list_is_spelt_in_its_collection_format(api, wire, place, spelling, sent):
    parameter = {"name": "c", "in": place, "collectionFormat": spelling} | STRINGS
    post = (await api(swagger(parameter, path="/{c}" if place == "path" else "/")))["post"]
    await run(post, {"c": ["a", "b"]})
    assert (wire.last.headers.get("c") or wire.last.body.decode() or wire.last.target) == sent


@pytest.mark.parametrize("place", ["query", "formData"])
async def test_each_level_of_a_nested_list_has_its_own_format(api, wire, place):
    parameter = {"name": "c", "in": place, "type": "array", "collectionFormat": "pipes"}
    post = (await api(swagger(parameter | {"items": STRINGS})))["post"]
    await run(post, {"c": [["a", "b"], ["c"]]})
    assert unquote(wire.last.body or wire.last.target[2:]) == "c=a,b|c"


@pytest.mark.parametrize(
    ("consumes", "more"),
    [(None, []), (["application/json"], []), ([MULTIPART, FORM], [field("f", type="file")])],
)
async def test_form_data_is_a_form_without_its_optional_files(api, wire, consumes, more):
    fields = [field("tags", **STRINGS), field("text", required=True), *more]
    post = (await api(swagger(*fields, consumes=consumes)))["post"]
    assert list(post.spec.parameters["properties"]) == ["text", "tags"]
    await run(post, {"text": "a&b", "tags": []})
    assert (wire.last.headers["content-type"], wire.last.body) == (FORM, b"text=a%26b&tags=")


@pytest.mark.parametrize(
    ("consumes", "body", "media_type"),
    [
        (None, "<a/>", "application/xml"),
        ([], {"a": 1}, "application/json"),
        (["*/*"], {"a": 1}, "application/json"),
        (["application/json-patch+json", "x/merge+json"], {"a": 1}, "x/merge+json"),
    ],
)
async def test_an_operations_consumes_replaces_the_roots(api, wire, consumes, body, media_type):
    parameter = {"name": "patch", "in": "body", "schema": {"type": "object"}}
    document = swagger(parameter, consumes=consumes, root={"consumes": ["application/xml"]})
    await run((await api(document))["post"], {"body": body})
    assert wire.last.headers["content-type"] == media_type


@pytest.mark.parametrize(
    ("schemes", "own", "scheme"),
    [
        (None, None, "https"),
        (["http", "https"], None, "https"),
        (["ws", "http"], None, "http"),
        (["https"], ["http"], "http"),
    ],
)
async def test_https_is_used_unless_only_http_is_offered(api, schemes, own, scheme):
    document = swagger(schemes=own, root={"host": "127.0.0.1:1", "schemes": schemes})
    with pytest.raises(parl.NotApplied, match=f"POST {scheme}://127.0.0.1:1 "):
        await run((await api(document, url=None))["post"], timeout_ms=50)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (swagger(field("f", type="file")), "post takes a body of multipart/form-data"),
        (swagger(field("a"), consumes=[MULTIPART]), "post takes a body of multipart/form-data"),
        (swagger(field("a"), {"name": "b", "in": "body"}), "post has more than one body"),
        (swagger(field("a", collectionFormat="tabs")), "POST /: parameters: collectionFormat: "),
        (swagger({"name": "a", "in": "form"}), "POST /: parameters: in: "),
        (swagger(field("a", type="int")), "int is not a type of JSON Schema"),
    ],
)
async def test_what_cannot_be_a_tool_is_named(api, document, message):
    with pytest.raises(ConfigError, match=message):
        await api(document)


async def test_with_no_host_the_error_gives_the_base_path_that_a_url_needs(api):
    with pytest.raises(ConfigError, match=r"url: give one, .*; end it with /v1\.4$"):
        await api(swagger(root={"basePath": "/v1.4"}), url=None)
