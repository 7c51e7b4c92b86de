"""`app.add`, with tools of each kind that LangChain has."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    tool,
)
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, field_validator

import parl


class Address(BaseModel):
    city: str


@tool
def locate(address: Address, zoom: int = 3) -> dict:
    """Where an address is."""
    return {"city": address.city, "zoom": zoom}


@tool
async def search(context: str) -> list:
    """Finds pages."""
    return [Document(f"about {context}")]


class Double(BaseTool):
    name: str = "double"
    description: str = "Twice a number."

    def _run(self, number: int):
        return 2 * number


async def test_each_kind_runs_in_a_plan_and_keeps_its_results_shape(host, app):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    app.add([locate, search], Double(), Tool("shout", str.upper, "Louder."), idempotent=True)
    halve = StructuredTool(name="a half", description="", args_schema=schema, func=lambda n: n / 2)
    app.add(halve, name="halve", idempotent=True)
    plan = """
        1. locate({"city": "Oslo"})
        2. search($1.city)
        3. finish([shout($2[0].page_content), double($1.zoom), halve(5)])"""
    async with host.serve(app) as client:
        outcome = await client.run(plan=plan)
    assert outcome.answer == ["ABOUT OSLO", 6, 2.5], outcome.error
    assert app.tools()[0].spec.description == "Where an address is."


async def test_the_key_and_injected_arguments_are_filled_in_and_hidden(app):
    seen = []

    @tool
    def charge(order_id: str, idempotency_key: str, user: Annotated[str, InjectedToolArg]) -> str:
        """Charges an order."""
        seen.append((order_id, idempotency_key, user))
        if len(seen) == 1:
            raise OSError("the line went dead")
        return "done"

    app.add(charge, idempotent=False, backoff_ms=1)
    assert list(app.tools()[0].spec.parameters["properties"]) == ["order_id"]
    async with parl.connect(app, data_dir=":memory:") as client:
        assert (await client.run(plan='1. charge("o")', context={"user": "ann"})).answer == "done"
        assert "user" in (await client.run(plan='1. charge("o", user="bob")')).error
        assert "user: Field required" in (await client.run(plan='1. charge("o")')).error
    assert seen == [("o", seen[0][1], "ann")] * 2


@dataclass
class Guest:
    user: str


@tool
def untyped(city: str, runtime: ToolRuntime) -> str:
    """Greets."""
    runtime.stream_writer("greeting")
    assert runtime.context["user"] == runtime.context.get("user") and runtime.tool_call_id
    return f"{runtime.context.user} in {city}"


@tool
async def typed(city: str, about: ToolRuntime[Guest]) -> str:
    """Greets."""
    assert type(about.context) is Guest
    return f"{about.context.user} in {city}"


@tool(args_schema=Address)
def unlisted(city: str, runtime: ToolRuntime[Guest], user: Annotated[str, InjectedToolArg]) -> str:
    """Greets."""
    assert runtime.context == Guest(user)
    return f"{user} in {city}"


class Subclass(BaseTool):
    name: str = "subclass"
    description: str = "Greets."

    def _run(self, city: str, runtime: ToolRuntime):
        return f"{runtime.context.user} in {city}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("greet", [untyped, typed, unlisted, Subclass()], ids=lambda t: t.name)
async def test_a_tool_runtime_has_the_runs_context_and_no_plan_can_give_it(app, greet):
    app.add(greet, name="greet", idempotent=False)
    assert list(app.tools()[0].spec.parameters["properties"]) == ["city"]
    async with parl.connect(app, data_dir=":memory:") as client:
        outcome = await client.run(plan='1. greet("Oslo")', context={"user": "ann", "more": 1})
        assert outcome.answer == "ann in Oslo", outcome.error
        assert "no parameter" in (await client.run(plan='1. greet("Oslo", runtime={})')).error


async def test_a_write_whose_context_does_not_fit_is_not_in_doubt(app):
    app.add(typed, idempotent=False)
    async with parl.connect(app, data_dir=":memory:") as client:
        step = (await client.run(plan='1. typed("Oslo")')).steps[1]
    assert step.status == "FAILED" and "context does not fit: user: Field required" in step.error


async def test_a_tool_call_id_is_the_calls_key_and_a_generator_is_run(app):
    @tool
    def one(id: Annotated[str, InjectedToolCallId], idempotency_key: str):
        """Compares."""
        return id == idempotency_key

    @tool
    async def two(id: Annotated[str, InjectedToolCallId], runtime: ToolRuntime):
        """Compares."""
        return id == runtime.tool_call_id

    @tool
    async def three():
        """Yields."""
        yield 3

    @tool
    def four(id: Annotated[str, InjectedToolCallId]):
        """Yields."""
        yield {"four": 4}

    app.add(one, two, three, four, idempotent=False)
    async with parl.connect(app, data_dir=":memory:") as client:
        outcome = await client.run(plan="1. finish([one(), two(), three(), four()])")
    assert outcome.answer == [True, True, [3], [{"four": 4}]], outcome.error


async def test_a_write_whose_arguments_are_refused_is_not_in_doubt(app):
    class Even(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def even(cls, number):
            raise ValueError("it is odd")

    pay = StructuredTool(name="pay", description="Pays.", args_schema=Even, func=lambda number: 0)
    app.add(pay, idempotent=False)
    async with parl.connect(app, data_dir=":memory:") as client:
        step = (await client.run(plan="1. pay(3)")).steps[1]
    assert (step.status, step.attempts) == ("FAILED", 1) and "it is odd" in step.error


def test_a_plain_function_is_added_too_and_a_wrong_use_is_named(app):
    app.add(lambda n: n + 1, name="next", idempotent=True)
    assert app.run(plan="1. next(1)", data_dir=":memory:").answer == 2

    class Shop:
        @tool
        def price(self, item: str):
            """A price."""

    for tools, keywords, cause in [
        ([Shop.price], {"idempotent": True}, "^tool price: it is a method with no instance"),
        ([locate], {}, "^tool locate: say whether it is safe to run twice"),
        (["locate"], {"idempotent": True}, "not str"),
        ([locate, search], {"name": "x", "idempotent": True}, "for one tool"),
    ]:
        with pytest.raises(parl.ConfigError, match=cause):
            app.add(*tools, **keywords)
