"""A tool's schema comes from its function, and its calls are held to it."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from typing_extensions import Doc, TypedDict

import parl


class Parcel(BaseModel):
    grams: int
    due: date


def spec(app):
    (tool,) = app.tools()
    return tool.spec


def test_the_schema_has_the_types_the_defaults_and_the_docstring(app):
    @app.tool(idempotent=True)
    def weather(city: str, unit: Literal["C", "F"] = "C") -> float:
        """The temperature."""
        return 2.5

    assert weather("Oslo") == 2.5
    assert (spec(app).name, spec(app).description) == ("weather", "The temperature.")
    assert spec(app).returns == {"type": "number"}
    assert spec(app).parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


async def test_a_model_arrives_as_an_instance_and_leaves_as_json(app, call):
    @app.tool(idempotent=True)
    def pack(parcel: Parcel) -> Parcel:
        return Parcel(grams=parcel.grams + parcel.due.day, due=parcel.due)

    packed = await call('pack({"grams": 5, "due": "2030-01-02"})')
    assert packed.answer == {"grams": 7, "due": "2030-01-02"}
    refused = await call('pack({"grams": 5, "due": "soon"})')
    assert "wrong arguments: parcel.due" in refused.error


async def test_a_field_gives_a_default_a_description_and_bounds(app, call):
    @app.tool(idempotent=True)
    def top(count: int = Field(3, gt=0, description="How many.")):
        return count

    assert spec(app).parameters["properties"]["count"]["description"] == "How many."
    assert (await call("top()")).answer == 3
    assert "greater than 0" in (await call("top(0)")).error


async def test_text_in_annotated_is_the_description(app, call):
    Code = Annotated[str, "the shelf code"]

    class Model(BaseModel):
        code: Code

    @dataclass
    class Data:
        code: Code | None

    class Typed(TypedDict):
        code: Code

    @app.tool(idempotent=True)
    def find(
        shelf: Code,
        near: Code | None = None,
        row: Annotated[int, Field(gt=0), "the row"] = 1,
        own: Annotated[Code, "its own"] = None,
        field: Annotated[str, "unused"] = Field("a", description="the field's"),
        maybe: Annotated[str, Field(description="perhaps")] = None,  # noqa: RUF013
        where: Annotated[Model | Data | Typed, Doc("a place")] = None,
    ):
        return shelf

    schema = spec(app).parameters
    assert [each["description"] for each in schema["properties"].values()] == [
        *("the shelf code", "the shelf code", "the row", "its own", "the field's", "perhaps"),
        "a place",
    ]
    nested = [each["properties"]["code"]["description"] for each in schema["$defs"].values()]
    assert nested == ["the shelf code"] * 3
    assert (await call('find("B2")')).answer == "B2"


async def test_methods_work_from_an_instance_and_static_ones_in_their_class(app, call):
    class Shop:
        cents = 5

        def price(self, count: int):
            return self.cents * count

        @classmethod
        def usual(cls):
            return cls.cents

        @app.tool(idempotent=True)
        @staticmethod
        async def double(n: int):
            return 2 * n

        @staticmethod
        @app.tool(idempotent=True)
        def size(cls: str):
            return len(cls)

    app.add(Shop().price, Shop.usual, idempotent=True)
    assert (await call('price(double(size("abc")))')).answer == 30


async def test_a_name_and_a_description_can_be_given(app, call):
    app.tool(idempotent=True, name="math.double", description="Twice.")(lambda x, /: 2 * x)
    assert spec(app).description == "Twice."
    assert (await call("math.double(x=4)")).answer == 8


async def test_a_json_schema_can_stand_in_for_the_signature(app, call):
    schema = {"properties": {"n": {"type": "integer", "maximum": 9}, "unit": {"type": "string"}}}

    @app.tool(idempotent=True, parameters=schema)
    def count(**arguments):
        return arguments

    assert (await call("count(3, unit=null)")).answer == {"n": 3, "unit": None}
    assert "n: 10 is greater than the maximum of 9" in (await call("count(10)")).error


async def test_a_write_is_not_called_without_an_argument_that_its_function_needs(app, call):
    app.tool(idempotent=False, name="pay", parameters={"properties": {"n": {}}})(lambda n: n)
    assert spec(app).parameters["required"] == ["n"]
    assert "may have" not in (await call("pay()")).error


async def test_the_engine_fills_the_key_and_the_context_and_a_plan_cannot(app, call):
    @app.tool(idempotent=False)
    def pay(cents: int, idempotency_key: str, about: parl.Context):
        assert idempotency_key and idempotency_key == about.idempotency_key
        return [about.request_id, about.tenant, about.step, about.attempt]

    assert list(spec(app).parameters["properties"]) == ["cents"]
    assert (await call("pay(5)")).answer == ["r", "t", 1, 1]
    assert "idempotency_key" in (await call('pay(5, idempotency_key="mine")')).error


async def test_what_a_partial_has_bound_is_hidden(app, call):
    def search(query: str, token: str):
        """Finds things."""
        return f"{query} {len(token)}"

    app.tool(idempotent=True, name="search")(partial(search, token="hunter2"))
    assert spec(app).description == "Finds things."
    assert "hunter2" not in spec(app).model_dump_json()
    assert (await call('search("tea")')).answer == "tea 7"


async def test_null_is_taken_only_where_the_default_is_none(app, call):
    @app.tool(idempotent=True)
    def find(near: str = None, limit: int = 5):  # noqa: RUF013 (as users often write it)
        return [near, limit]

    assert (await call("find(near=null)")).answer == [None, 5]
    assert "limit" in (await call("find(limit=null)")).error
