"""One support agent, written for each framework as its users would, and a scripted model for it.

The model keeps no state: a prompt is the script of its calls, and its answer joins their results.
"""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import parl
from parl.testing import ToolCall

agents.set_tracing_disabled(True)  # It would post to OpenAI.

FRAMEWORKS = ("pydantic_ai", "openai_agents", "langchain")
KEY = "sk-0123456789-not-for-the-log"
PROFILES = {"track": {"idempotent": True}, "visit": {"idempotent": True}}


def script(*rounds):
    """A round is one call, as (tool, arguments), or a list of those."""
    return json.dumps([each if isinstance(each, list) else [each] for each in rounds])


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def tools_of(outcome, but=None):
    tools = (step.tool.partition(".")[2] or step.tool for step in outcome.steps.values())
    return " ".join(tool for tool in tools if tool != but)


def stored(data_dir):
    """The text of the embedded run log."""
    (path,) = data_dir.glob("**/journal.sqlite")
    with closing(sqlite3.connect(path)) as database:
        return b"".join(row[0] for row in database.execute("SELECT record FROM log")).decode()


def follow_script(request):
    messages = request["messages"]
    start = max(n for n, message in enumerate(messages) if message["role"] == "user")
    rounds, since = json.loads(text_of(messages[start])), messages[start:]
    if (done := sum(message["role"] == "assistant" for message in since)) < len(rounds):
        return [ToolCall(*call) for call in rounds[done]]
    return ["Done: ", " | ".join(text_of(m) for m in since if m["role"] == "tool")]


@dataclass
class Customer:
    name: str = "nobody"
    visits: list[int] = field(default_factory=list)


class Verdict(BaseModel):
    late: bool


class Shop:
    """What the tools do. `note` gets each effect."""

    def __init__(self, note=None):
        self.effects = []
        self.note = note or self.effects.append
        self.on_track = None

    async def track(self, parcel):
        self.note(f"track {parcel}")
        if self.on_track is not None:
            await self.on_track()
        return f"{parcel} is late"

    def refund(self, order_id, cents, ask_again):
        if cents < 0:
            raise ask_again("cents must be positive")
        self.note(f"refund {order_id} {cents}")
        if cents == 13:
            raise OSError("the line went dead")
        return f"refunded {cents}"

    def visit(self, customer):
        customer.visits.append(len(customer.visits) + 1)
        return f"{customer.name} {customer.visits}"


def pydantic_ai_model(url):
    client = AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0)
    return OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))


def openai_agents_model(url):
    client = AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0)
    return agents.OpenAIChatCompletionsModel("scripted", client)


def langchain_model(url):
    return ChatOpenAI(model="scripted", base_url=url, api_key=KEY, max_retries=0)


def pydantic_ai_agent(url, shop, output=None):
    agent = pydantic_ai.Agent(pydantic_ai_model(url), deps_type=Customer, output_type=output or str)

    @agent.instructions
    def greet(ctx: pydantic_ai.RunContext[Customer]) -> str:
        return f"Help {ctx.deps.name}."

    @agent.tool_plain
    async def track(parcel: str) -> str:
        return await shop.track(parcel)

    @agent.tool_plain
    def refund(order_id: str, cents: int) -> str:
        return shop.refund(order_id, cents, pydantic_ai.ModelRetry)

    @agent.tool
    def visit(ctx: pydantic_ai.RunContext[Customer]) -> str:
        return shop.visit(ctx.deps)

    return agent


def openai_agents_agent(url, shop, output=None):
    @agents.function_tool
    async def track(parcel: str) -> str:
        return await shop.track(parcel)

    @agents.function_tool
    def refund(order_id: str, cents: int) -> str:
        return shop.refund(order_id, cents, parl.PermanentError)

    @agents.function_tool
    def visit(ctx: agents.RunContextWrapper[Customer]) -> str:
        return shop.visit(ctx.context)

    return agents.Agent(
        "Support",
        instructions="Help.",
        model=openai_agents_model(url),
        tools=[track, refund, visit],
        output_type=output,
    )


def langchain_agent(url, shop, output=None, **more):
    @tool
    async def track(parcel: str) -> str:
        """Where a parcel is."""
        return await shop.track(parcel)

    @tool
    def refund(order_id: str, cents: int) -> str:
        """Pays money back."""
        return shop.refund(order_id, cents, ToolException)

    @tool
    def visit(runtime: ToolRuntime[Customer]) -> str:
        """Counts a visit."""
        return shop.visit(runtime.context)

    refund.handle_tool_error = True
    return create_agent(
        langchain_model(url),
        [track, refund, visit],
        context_schema=Customer,
        response_format=output and ToolStrategy(output),
        **more,
    )


def build(framework, url, shop, output=None):
    return globals()[f"{framework}_agent"](url, shop, output)


def delegating(framework, url, shop):
    """An agent whose one tool, `ask(input)`, runs the support agent."""
    helper = build(framework, url, shop)
    if framework == "pydantic_ai":
        agent = pydantic_ai.Agent(pydantic_ai_model(url), deps_type=Customer)

        @agent.tool
        async def ask(ctx: pydantic_ai.RunContext[Customer], input: str) -> str:
            result = await helper.run(input, deps=ctx.deps, usage=ctx.usage)
            return result.output.strip()

        return agent
    if framework == "openai_agents":
        tools = [helper.as_tool("ask", "Asks support.")]
        return agents.Agent[Customer]("Desk", model=openai_agents_model(url), tools=tools)

    @tool("ask")
    def ask_support(input: str) -> str:
        """Asks support."""
        result = helper.invoke({"messages": [{"role": "user", "content": input}]})
        return result["messages"][-1].content

    return create_agent(langchain_model(url), [ask_support])
