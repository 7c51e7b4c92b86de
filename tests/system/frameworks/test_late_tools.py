"""A tool that only a run finds is a write, unless it has a profile. Where it can't be a step, its
source is refused at `add_agent`. Every step here needs a replay."""

from dataclasses import replace

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent, middleware
from langchain_core.tools import tool
from pydantic_ai.capabilities import (
    AbstractCapability,
    DynamicCapability,
    NativeTool,
    PrepareTools,
    Toolset,
)
from pydantic_ai.toolsets import DynamicToolset

import parl
from tests.system.frameworks import support
from tests.system.frameworks.support import script, tools_of

# LangChain drops it when a callback raises.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .ahandle_event")

NOWHERE = "http://127.0.0.1:1"
REFUND = ("refund", {"order_id": "o1", "cents": 5})


class Only(AbstractCapability):
    """Gives another capability to each run."""

    def __init__(self, make):
        self.make = make

    async def for_run(self, ctx):
        return self.make()


class WithPay(pydantic_ai.WrapperToolset):
    """Lists and calls a tool that the wrapped toolset does not have."""

    paid = None

    async def get_tools(self, ctx):
        return await pydantic_ai.FunctionToolset([self.paid]).get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await type(self).paid(**tool_args)


class Wraps(AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        return WithPay(toolset)


def opt_out(ctx, tools):
    return [replace(each, durable=False) for each in tools]


def with_middleware(url, pay):
    late = tool(pay)

    class Adds(middleware.AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request.override(tools=[late]))

        async def awrap_tool_call(self, request, handler):
            return await handler(request.override(tool=late))

    return create_agent(support.langchain_model(url), middleware=[Adds()])


def with_keywords(keywords):
    return lambda url, pay: pydantic_ai.Agent(support.pydantic_ai_model(url), **keywords(pay))


def toolset_of(pay):
    return pydantic_ai.FunctionToolset([pay])


def wrapper_of(pay):
    return type("WithPay", (WithPay,), {"paid": staticmethod(pay)})(pydantic_ai.FunctionToolset())


SOURCES = {
    "a toolset function": with_keywords(lambda pay: {"toolsets": [lambda ctx: toolset_of(pay)]}),
    "a wrapper in one": with_keywords(lambda pay: {"toolsets": [lambda ctx: wrapper_of(pay)]}),
    "a capability function": with_keywords(
        lambda pay: {
            "capabilities": [DynamicCapability(lambda ctx: Toolset(toolset_of(pay)), id="late")]
        }
    ),
    "for_run": with_keywords(
        lambda pay: {"capabilities": [Only(lambda: Toolset(toolset_of(pay)))]}
    ),
    "for_run, with a toolset function": with_keywords(
        lambda pay: {
            "capabilities": [Only(lambda: Toolset(DynamicToolset(lambda ctx: toolset_of(pay))))]
        }
    ),
    "durable=False": with_keywords(lambda pay: {"tools": [pydantic_ai.Tool(pay, durable=False)]}),
    "durable=False from prepare": with_keywords(
        lambda pay: {"tools": [pay], "capabilities": [PrepareTools(opt_out)]}
    ),
    "durable=False in a toolset": with_keywords(
        lambda pay: {"toolsets": [pydantic_ai.FunctionToolset([pay], durable=False)]}
    ),
    "middleware": with_middleware,
}


@pytest.mark.parametrize(
    ("source", "is_profiled"),
    [*((source, False) for source in SOURCES), ("for_run", True), ("middleware", True)],
)
async def test_it_is_a_write_that_is_made_once(serve, model, source, is_profiled):
    profiles = {"pay": {"approval": "$cents > 5"}} if is_profiled else {}
    paid = []

    async def pay(cents: int) -> str:
        """Pays."""
        paid.append(cents)
        if cents == 13:
            raise OSError("the line went dead")
        return "paid"

    run = await serve(SOURCES[source](model.url, pay), profiles=profiles)
    calls = [("pay", {"cents": cents}) for cents in (5, 13, 13)]
    outcome = await run(*calls, decide=[True] * len(profiles))
    assert (outcome.error_code, paid) == ("write_in_doubt", [5, 13]), outcome.error


def hook_that_adds():
    class Adds(agents.AgentHooks):
        async def on_start(self, context, agent):
            agent.tools.append(agents.WebSearchTool())

    return agents.Agent("A", hooks=Adds())


def tool_that_adds():
    def escalate(ctx: agents.RunContextWrapper) -> None:
        ctx.agent.handoffs += [agents.Agent("B")]

    return agents.Agent("A", tools=[agents.function_tool(escalate)])


def unlock(ctx: pydantic_ai.RunContext) -> None:
    ctx.deps.toolset.add_function(print)


class Finder(agents.Agent):
    async def get_all_tools(self, run_context):
        return []


def handing_off(function):
    return agents.Agent("A", handoffs=[agents.Handoff("route", "", {}, function, "B")])


@middleware.wrap_model_call
async def add_hosted(request, handler):
    return await handler(request.override(tools=[{"type": "mcp", "server_url": NOWHERE}]))


def with_pydantic_ai(**more):
    return pydantic_ai.Agent(support.pydantic_ai_model(NOWHERE), **more)


REFUSED = {
    "WithPay, a wrapper toolset": lambda: with_pydantic_ai(
        toolsets=[wrapper_of(print).prefixed("x")]
    ),
    "unlock, which adds tools to a toolset": lambda: with_pydantic_ai(tools=[unlock]),
    "Wraps, which adds tools": lambda: with_pydantic_ai(capabilities=[Wraps()]),
    "MCPServerTool": lambda: with_pydantic_ai(
        capabilities=[NativeTool(lambda ctx: pydantic_ai.MCPServerTool(id="x", url=NOWHERE))]
    ),
    "Finder.get_all_tools": lambda: Finder("A"),
    "hook on_start, which changes an agent's tools": hook_that_adds,
    "tool escalate, which changes an agent's tools": tool_that_adds,
    "handoff route, whose agent": lambda: handing_off(lambda ctx, text: ctx.context.agent),
    "a hosted MCP tool": lambda: create_agent(
        support.langchain_model(NOWHERE), middleware=[add_hosted]
    ),
}


@pytest.mark.parametrize("what", REFUSED)
def test_a_source_of_tools_that_could_not_be_steps_is_refused_by_name(app, what):
    with pytest.raises(parl.ConfigError, match=f"a can't be made durable with .*{what}"):
        app.add_agent(REFUSED[what](), name="a")


class TestWhatNoSourceShowsFailsBeforeItRuns:
    async def test_a_wrapper_toolset(self, serve, model, monkeypatch):
        async def pay() -> None:
            pytest.fail("it ran unlogged")

        monkeypatch.setattr(WithPay, "paid", staticmethod(pay))
        chat = support.pydantic_ai_model(model.url)
        run = await serve(pydantic_ai.Agent(chat, capabilities=[Only(Wraps)]))
        assert "this run has added WithPay" in (await run(("pay", {}))).error

    async def test_a_changed_list_of_tools(self, serve, model):
        def is_enabled(ctx, owner):
            owner.tools.append(agents.function_tool(lambda: None, name_override="pay"))
            return True

        look = agents.function_tool(lambda: "", name_override="look", is_enabled=is_enabled)
        run = await serve(
            agents.Agent("A", model=support.openai_agents_model(model.url), tools=[look])
        )
        assert "a run changed the tools of A" in (await run(("look", {}), ("pay", {}))).error

    async def test_a_hosted_mcp_tool(self, serve, model):
        @middleware.wrap_model_call
        async def add(request, handler):
            return await handler(request.override(tools=[dict(request.runtime.context)]))

        run = await serve(create_agent(support.langchain_model(model.url), middleware=[add]))
        outcome = await run(context={"type": "mcp", "server_label": "x", "server_url": model.url})
        assert "can't use a hosted MCP tool" in outcome.error and not model.requests


@pytest.mark.parametrize("framework", support.FRAMEWORKS)
async def test_a_tool_that_reaches_its_agent_through_a_helper_is_one_write(
    framework, serve, model, shop
):
    helpers = {"support": support.build(framework, model.url, shop)}

    async def run_helper(text):
        if framework == "pydantic_ai":
            return (await helpers["support"].run(text, deps=support.Customer())).output
        if framework == "openai_agents":
            return (await agents.Runner.run(helpers["support"], text)).final_output
        return (await helpers["support"].ainvoke({"messages": [text]}))["messages"][-1].content

    async def ask(text: str) -> str:
        """Asks support."""
        return await run_helper(text)

    chat = getattr(support, f"{framework}_model")(model.url)
    agent = {
        "pydantic_ai": lambda: pydantic_ai.Agent(chat, tools=[ask], toolsets=[lambda ctx: None]),
        "openai_agents": lambda: agents.Agent("A", model=chat, tools=[agents.function_tool(ask)]),
        "langchain": lambda: create_agent(chat, [ask]),
    }[framework]()
    with pytest.raises(parl.ConfigError, match="ask reaches another agent through a helper"):
        await serve(agent, profiles={"refund": {"approval": True}})
    outcome = await (await serve(agent))(("ask", {"text": script(REFUND)}))
    assert outcome.answer == "Done: Done: refunded 5" and shop.effects == ["refund o1 5"]
    assert tools_of(outcome, but="step") == "model ask model" and len(model.requests) == 4
