"""Reading a description: its files, its refs and its schemas."""

import json
import re
from functools import reduce
from operator import getitem

import pytest

from parl_executor.tool import BadArguments
from parl_schemas.errors import ConfigError
from tests.services.executor_http.support import (
    NOWHERE,
    call_of,
    content,
    description,
    ref,
    run,
    save,
)

YAML = """\
openapi: 3.0
x-shared: &shared {in: query, required: true}
paths:
  /lamp:
    get:
      operationId: lamp
      summary: Über a lamp
      description: |
        Switches it,
        in two lines.

        And more.
      parameters:
        - {<<: *shared, name: on, schema: {type: string, enum: [on, off, NO, 12:30, 007, 1, true]}}
        - {<<: *shared, name: day, schema: {type: string, default: 2024-01-31}}
        - {name: n, in: query, schema: {type: [number, null], maximum: 1e3}}
      responses:
        200:
          content:
            application/json:
              schema: {properties: {no: {type: integer}, 404: {}, null: {}}}
"""


def posting(schema, schemas=None, version="3.0.3"):
    """One operation, `post`, whose argument `x` has this schema."""
    body = content({"properties": {"x": schema}})
    operation = {"requestBody": body, "responses": {"200": content(schema)}}
    return description({"/": {"post": operation}}, version, components={"schemas": schemas or {}})


def takes(tool, value):
    try:
        tool.bind(call_of(tool, {"x": value}))
    except BadArguments:
        return False
    return True


async def test_yaml_is_read_as_openapi_means_it(api):
    spec = (await api(YAML))["lamp"].spec
    assert spec.parameters["properties"] == {
        "on": {"type": "string", "enum": ["on", "off", "NO", "12:30", "007", "1", "true"]},
        "day": {"type": "string", "default": "2024-01-31"},
        "n": {"type": ["number", "null"], "maximum": 1000},
    }
    assert list(spec.returns["properties"]) == ["no", "404", "null"]
    assert spec.description == "Über a lamp. Switches it, in two lines."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["yaml", "json"])
async def test_a_file_saved_on_windows_reads_like_a_clean_one(api, tmp_path, suffix, encoding):
    clean = YAML if suffix == "yaml" else posting({"description": "Über"})
    text = clean if suffix == "yaml" else json.dumps(clean, indent=1, ensure_ascii=False)
    path = tmp_path / f"saved.{suffix}"
    path.write_text(text, encoding=encoding, newline="\r\n")
    (expected,), (got,) = (await api(clean)).values(), (await api({}, file=str(path))).values()
    assert got.spec == expected.spec


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "nullable": True}, [None, "a"], [1]),
        ({"type": "string", "enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
        ({"allOf": [ref("Named")], "nullable": True}, [None, {"name": "a"}], [{}]),
        ({"oneOf": [ref("Named")], "nullable": True}, [None], [1]),
        ({"minimum": 0, "exclusiveMinimum": True}, [0.1], [0]),
        ({"maximum": 9, "exclusiveMaximum": False}, [9], [10]),
        ({"exclusiveMinimum": 0}, [1], [0]),
        ({"minimum": "0", "maximum": "9.5"}, [0, 9.5], [-1, 10]),
        ({"maxLength": 2.0, "minLength": "1", "maximum": "n/a"}, ["ab", 99], ["", "abc"]),
        ({"type": "integer", "enum": ["0", "2"]}, [0, 2], [1, "2"]),
        ({"const": "a"}, ["a"], ["b"]),
        (ref("Named") | {"required": ["age"]}, [{"name": "a", "age": 1}], [{"name": "a"}]),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, [1], ["a"]),
        ({"prefixItems": [{"type": "string"}], "items": {"type": "integer"}}, [["a", 1]], [[1]]),
        ({"additionalProperties": {"type": "integer"}}, [{"a": 1}], [{"a": "b"}]),
        ({"pattern": "^a"}, ["ab"], ["b"]),
        ({"pattern": r"^\p{L}+$", "type": "string"}, ["é"], [1]),
        ({"multipleOf": 0.01, "required": True}, [19.99], []),
        (ref("Tree"), [{"kids": [{"kids": [{"n": 1}]}]}], [{"kids": [{"kids": [{"n": "a"}]}]}]),
        (ref("Pet"), [{"lives": 9}, {"barks": True}], [{"lives": "nine"}]),
        (ref("Loop"), [1], []),
    ],
)
async def test_a_schema_takes_what_the_description_allows(api, schema, good, bad):
    named = {"name": {"type": "string"}, "id": {"type": "integer", "readOnly": True}}
    schemas = {
        "Named": {"type": "object", "properties": named, "required": ["id", "name"]},
        "Tree": {"properties": {"n": {"type": "integer"}, "kids": {"items": ref("Tree")}}},
        "Pet": {"oneOf": [ref("Cat"), ref("Dog")]},
        "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer"}}}]},
        "Dog": {"allOf": [ref("Pet")], "required": ["barks"]},
        "Loop": {"anyOf": [{"anyOf": [ref("Loop")]}, {"type": "integer"}]},
    }
    post = (await api(posting(schema, schemas)))["post"]
    assert [value for value in good + bad if takes(post, value)] == good


async def test_a_result_has_the_read_only_fields_and_not_the_write_only_ones(api):
    fields = {"id": {"readOnly": True}, "password": {"writeOnly": True}}
    spec = (await api(posting(ref("User"), {"User": {"properties": fields}})))["post"].spec
    assert list(spec.returns["properties"]) == ["id"]
    assert list(spec.parameters["$defs"]["User"]["properties"]) == ["password"]


async def test_refs_reach_other_files_and_each_is_relative_to_its_own(api, wire, tmp_path):
    item = {"get": {"parameters": [{"$ref": "../my%20parts.yaml#/a~1b/0"}]}}
    save(tmp_path / "paths" / "item.json", item)
    save(
        tmp_path / "my parts.yaml",
        "a/b: [{name: x, in: query, schema: {$ref: '#/own'}}]\n"
        "own: {$ref: 'api.json#/components/schemas/N'}",
    )
    paths = {"/": {"$ref": "./paths/item.json"}}
    get = (await api(description(paths, components={"schemas": {"N": {"type": "integer"}}})))["get"]
    await run(get, {"x": 1})
    assert wire.last.target == "/?x=1" and not takes(get, "a")


async def test_an_operation_in_another_file_has_its_name_tags_and_parameters(api, wire, tmp_path):
    save(
        tmp_path / "resources/boats/list.yml",
        "operationId: boats_list\n"
        "tags: [Boats]\n"
        "description: {$ref: list.md}\n"
        "parameters: [{$ref: '../../shared.yml#/page'}]\n"
        "responses: {200: {$ref: responses/all.yml}}",
    )
    save(tmp_path / "resources/boats/list.md", "Lists: every boat: at once.\n\n# More")
    save(tmp_path / "resources/boats/responses/all.yml", content({"properties": {"boats": {}}}))
    save(tmp_path / "shared.yml", "page: {name: page, in: query, schema: {type: integer}}")
    item = {"get": {"$ref": "resources/boats/list.yml"}, "post": {}}
    item["parameters"] = [{"name": "port", "in": "path"}]
    (get,) = (await api(description({"/{port}/boats": item}), include=["tag:Boats"])).values()
    assert (get.spec.name, get.spec.description) == ("boats_list", "Lists: every boat: at once.")
    assert list(get.spec.returns["properties"]) == ["boats"]
    await run(get, {"port": "hull", "page": 2})
    assert wire.last.target == "/hull/boats?page=2"


@pytest.mark.parametrize(
    "moved",
    [
        "servers",
        "servers 0",
        "paths",
        "paths / post",
        "paths / post parameters",
        "paths / post responses",
        "paths / post requestBody content",
        "paths / post requestBody content application/json",
        "paths / post requestBody content application/json schema properties",
        "components",
        "components schemas",
    ],
)
async def test_any_part_may_be_in_another_file(api, wire, tmp_path, moved):
    named = {"$ref": "api.json#/components/schemas/N"}
    document = posting(named, {"N": {"type": "integer"}}) | {"servers": [{"url": wire.url}]}
    document["paths"]["/"]["post"]["parameters"] = [{"name": "q", "in": "query"}]
    whole = (await api(document, url=None))["post"]
    *way, last = (int(key) if key.isdigit() else key for key in moved.split())
    parent = reduce(getitem, way, document)
    save(tmp_path / "part.json", parent[last])
    parent[last] = {"$ref": "part.json"}
    split = (await api(document, url=None))["post"]
    assert split.spec == whole.spec
    await run(split, {"q": "a", "x": 1})
    assert (wire.last.target, wire.last.body) == ("/?q=a", b'{"x":1}')


@pytest.mark.parametrize("count", [20, 200])
async def test_a_tools_size_does_not_grow_with_the_schemas_that_it_reaches(api, count):
    schemas = {
        f"S{n}": {
            "type": "object",
            "properties": {f"to{k}": ref(f"S{(n * 7 + k) % count}") for k in range(12)},
        }
        for n in range(count)
    }
    post = (await api(posting(ref("S0"), schemas)))["post"]
    assert len(post.spec.model_dump_json()) < 13_000
    assert takes(post, {"to1": {"to2": {"to3": {"to4": {}}}}}) and not takes(post, {"to1": 1})


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("", "is not an OpenAPI description"),
        ("swagger: '1.2'", "it is version 1.2; convert it"),
        ("a: 1\nb: [", "is not valid YAML: line 3"),
        ("a: !!python/name:os.getcwd", "is not valid YAML: line 1"),
        ("a:\n\tb: 1", "; line 2 has a tab"),
        ("a:\xa01\nb: 2", "; line 1 has U+00A0"),
        ("```yaml\na: 1\n```", "; line 1 has a code fence"),
        ("// Pets\na: 1", "; line 1 has a comment in JavaScript's style"),
        (LAUGHS, "its aliases stand for over a million values"),
        ("a: &a [*a]", "is nested too deeply, or an alias holds itself"),
        (description([]), "paths: Input should be a valid dictionary"),
        (description({"pets": {}}), "paths.pets: a path must start with /"),
        (description({"/": {"get": 3}}), "paths./: get: expected an object"),
        (description({"/": {"$ref": "#/paths/~1"}}), "paths./: $ref #/paths/~1 leads back"),
        (description({"/": {"get": {"parameters": [{"name": "a"}]}}}), "GET /: parameters: in: "),
        (description({"/": {"get": {"$ref": "gone.yml"}}}), "paths./: get: $ref gone.yml: "),
        (description({"/": {"get": {"$ref": f"{NOWHERE}/a"}}}), "is a URL, which is never fetched"),
        (description({"/": {"get": {"$ref": "#/openapi"}}}), "does not lead to an object"),
        (description({"$ref": "#/paths/a"}), "$ref #/paths/a leads back to itself"),
        (posting(ref("Gone")), "POST /: requestBody: $ref #/components/schemas/Gone leads nowhere"),
        (posting({"$ref": f"{NOWHERE}/a.json"}), "is a URL, which is never fetched"),
        (posting({"$ref": "../other.json"}), "leaves the folder of the description"),
        (posting({"$ref": "gone.yaml"}), "gone.yaml: can't be read"),
        (posting({"type": "strng"}), "strng is not a type of JSON Schema; did you mean string?"),
        (posting("string"), 'expected a schema, not "string"'),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_a_bad_description_is_refused_with_the_file_and_the_cause(api, document, message):
    with pytest.raises(
        ConfigError, match=rf"^openapi\.a.*api\.(json|yaml): .*{re.escape(message)}"
    ):
        await api(document)
