"""A tool's schema comes from its function, and its calls are held to it."""

from datetime import date
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import parl


class Parcel(BaseModel):
    grams: int
    due: date


@pytest.fixture
def call(app):
    async def call(text):
        async with parl.connect(app, data_dir=":memory:") as client:
            return await client.run(plan=f"1. {text}\n2. finish($1)", request_id="r", tenant="t")

    return call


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
