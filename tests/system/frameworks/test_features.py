"""Each framework's own features, and what is refused. Every step here needs a replay."""

import asyncio
import json
import sys
from pathlib import Path

import agents
import httpx
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent, middleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic_ai.capabilities import ModelFallback, NativeTool
from pydantic_ai.mcp import MCPToolset

import parl
from parl.testing import HttpError
from tests.client.integrations.conftest import provider  # noqa: F401
from tests.system.frameworks import support
from tests.system.frameworks.support import script, text_of, tools_of

NOWHERE = "http://127.0.0.1:1"
TRACK, REFUND = ("track", {"parcel": "p1"}), ("refund", {"order_id": "o1", "cents": 5})


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("framework", support.FRAMEWORKS)
async def test_an_mcp_servers_tools_are_steps(framework, serve, model, tmp_path):
    charged = tmp_path / "charged"
    words = [str(Path(__file__).with_name("till_server.py")), str(charged)]
    if framework == "pydantic_ai":
        toolset = MCPToolset(StdioTransport(sys.executable, words), init_timeout=60)
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url), toolsets=[toolset])
    elif framework == "langchain":
        from langchain.mcp import MCPAdapter

        tools = await MCPAdapter(StdioTransport(sys.executable, words)).list_tools()
        agent = create_agent(support.langchain_model(model.url), tools)
    else:
        params = {"command": sys.executable, "args": words}
        servers = [MCPServerStdio(params, client_session_timeout_seconds=60)]
        agent = agents.Agent("A", model=support.openai_agents_model(model.url), mcp_servers=servers)
    run = await serve(agent, profiles={"charge": {"approval": "$cents > 100"}})
    prices = [("price", {"item": item}) for item in ("tea", "gold")]
    outcome = await run(prices, ("charge", {"cents": 450}), decide=[True])
    assert all(text in outcome.answer for text in ("450 cents", "not for sale", "charged 450"))
    made = tools_of(outcome, but="step").replace("price", "tool")
    assert made == "model tool tool model charge model"
    died = await run(("charge", {"cents": 13}), ("charge", {"cents": 14}))
    assert died.error_code == "write_in_doubt", died.answer
    assert charged.read_text() == "450\n13\n"


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])
async def test_a_frameworks_own_approval_is_put_to_a_person(framework, serve, model):
    paid = []

    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    async def is_large(context, args, call_id):
        return args["cents"] > 100

    if framework == "pydantic_ai":
        tools = [pydantic_ai.Tool(pay, requires_approval=True)]
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url), tools=tools)
    else:
        tools = [agents.function_tool(pay, needs_approval=is_large)]
        agent = agents.Agent("A", model=support.openai_agents_model(model.url), tools=tools)
    run = await serve(agent)
    outcome = await run(
        ("pay", {"cents": 500}), ("pay", {"cents": 900}), decide=[True, False], thread="t"
    )
    assert tools_of(outcome, but="step") == "model approve pay model approve model" and paid == [
        500
    ]
    assert outcome.steps[2].args == {"tool": "pay", "arguments": {"cents": 500}}
    assert outcome.status == "SUCCESS", outcome.error
    assert outcome.answer.startswith("Done: paid | ") and "denied" in outcome.answer
    await run(thread="t")
    assert [m["role"] for m in model.requests[-1]["messages"]].count("tool") == 2


class TestPydanticAI:
    async def test_any_toolset_and_sync_callbacks(self, serve, model, shop):
        async def track(parcel: str) -> pydantic_ai.ToolReturn:
            return pydantic_ai.ToolReturn(await shop.track(parcel), metadata={"by": "van"})

        def refund(order_id: str, cents: int) -> str:
            return shop.refund(order_id, cents, pydantic_ai.ModelRetry)

        toolsets = [pydantic_ai.FunctionToolset([track]).prefixed("post")]
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url), toolsets=toolsets)
        agent.toolset(lambda ctx: pydantic_ai.FunctionToolset([refund]))
        agent.output_validator(lambda text: text.upper())
        with pytest.raises(parl.ConfigError, match="did you mean track"):
            await serve(agent, profiles={"trak": {}})
        run = await serve(agent, profiles={"refund": {"approval": True}, "post_track": {}})
        outcome = await run(("post_track", TRACK[1]), REFUND, decide=[True])
        assert outcome.answer == "DONE: P1 IS LATE | REFUNDED 5", outcome.error
        assert tools_of(outcome, but="step") == "model post_track model refund model"
        assert shop.effects == ["track p1", "refund o1 5"]
        assert (await agent.run(script(REFUND))).output == "DONE: REFUNDED 5"  # It is unchanged.

    async def test_a_fallback_model(self, serve, model):
        first, second = (support.pydantic_ai_model(model.url) for _ in range(2))
        agent = pydantic_ai.Agent(first, capabilities=[ModelFallback(second)])
        model.says(HttpError(400))
        outcome = await (await serve(agent))()
        assert [outcome.steps[n].status for n in (1, 2)] == ["FAILED", "SUCCESS"]
        assert outcome.answer == "Done: "

    async def test_a_write_that_times_out_is_in_doubt(self, serve, model):
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url), tool_timeout=0.01)

        @agent.tool_plain
        async def hang() -> None:
            await asyncio.Event().wait()

        assert (await (await serve(agent))(("hang", {}))).error_code == "write_in_doubt"

    async def test_a_callback_may_call_the_apps_tools_but_not_the_network(self, app, serve, model):
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url))
        app.add(lambda: "Ada", name="customer", idempotent=True)

        @agent.instructions
        async def greet(ctx: pydantic_ai.RunContext) -> str:
            if ctx.deps.get("direct"):
                await asyncio.open_connection("127.0.0.1", 1)
            return f"Help {await parl.call_tool('customer')}."

        run = await serve(agent)
        assert (await run()).status == "SUCCESS"
        assert model.requests[0]["messages"][0]["content"] == "Help Ada."
        assert "make that a tool" in (await run(context={"direct": True})).error

    async def test_a_tool_of_the_app_keeps_its_profile(self, app, serve, model):
        @app.tool(idempotent=False, approval=True)
        async def pay() -> str:
            return "paid"

        run = await serve(pydantic_ai.Agent(support.pydantic_ai_model(model.url), tools=[pay]))
        assert (await run(("pay", {}), decide=[True])).answer == "Done: paid"


class TestOpenAIAgents:
    @pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
    async def test_a_handoff(self, serve, model, shop, wrap):
        helper = support.build("openai_agents", model.url, shop)
        desk = agents.Agent("Desk", model=helper.model, handoffs=[wrap(helper)])
        helper.handoffs.append(desk)
        run = await serve(desk, profiles={"refund": {"approval": True}})
        outcome = await run(("transfer_to_support", {}), REFUND, decide=[True], thread="t")
        assert outcome.answer.endswith("| refunded 5"), outcome.error
        assert tools_of(outcome, but="transfer_to_support") == "model model refund model"
        assert len(model.requests) == 3
        assert (await run(thread="t")).status == "SUCCESS"

    async def test_a_handoff_that_chooses_its_agent_is_a_step(self, serve, model):
        chat, chosen = support.openai_agents_model(model.url), []
        pay = agents.function_tool(lambda: "paid", name_override="pay", needs_approval=True)
        desks = [agents.Agent("Sales", model=chat), agents.Agent("Till", model=chat, tools=[pay])]

        async def choose(ctx, text):
            chosen.append(json.loads(text)["desk"])
            return desks[chosen[-1]]

        route = agents.Handoff("route", "", {"properties": {"desk": {}}}, choose, "a desk")
        run = await serve(agents.Agent("A", model=chat, handoffs=[route]))
        outcome = await run(("route", {"desk": 1}), ("pay", {}), decide=[True])
        assert outcome.answer.endswith("| paid") and chosen == [1], outcome.error
        assert (outcome.steps[2].tool, outcome.steps[2].output) == ("a.route", "Till")

    async def test_an_agent_tool_keeps_its_settings_and_approvals(self, serve, model):
        async def shout(result):
            return result.final_output.upper()

        chat = support.openai_agents_model(model.url)
        pay = agents.function_tool(lambda: "paid", name_override="pay", needs_approval=True)
        ask = agents.Agent("B", model=chat, tools=[pay]).as_tool("ask", "", shout)
        run = await serve(agents.Agent("A", model=chat, tools=[ask]))
        outcome = await run(("ask", {"input": script(("pay", {}))}), decide=[True])
        assert outcome.answer == "Done: DONE: PAID", outcome.error

    async def test_guardrails_and_a_tool_that_runs_an_agent(self, serve, model, shop):
        helper, checked = support.build("openai_agents", model.url, shop), []
        judge = agents.Agent("Judge", model=helper.model)

        @agents.input_guardrail(run_in_parallel=False)
        async def ask_judge(ctx, agent, text):
            verdict = await agents.Runner.run(judge, "[]")
            return agents.GuardrailFunctionOutput(None, verdict.final_output == "No.")

        @agents.output_guardrail
        def note(ctx, agent, output):
            checked.append(output)
            return agents.GuardrailFunctionOutput(None, False)

        @agents.function_tool
        async def ask(ctx: agents.RunContextWrapper, text: str) -> str:
            return (await agents.Runner.run(helper, text, context=ctx.context)).final_output

        guards = {"input_guardrails": [ask_judge], "output_guardrails": [note]}
        run = await serve(agents.Agent("Desk", model=helper.model, tools=[ask], **guards))
        outcome = await run(("ask", {"text": script(REFUND)}))
        assert checked == [outcome.answer] == ["Done: Done: refunded 5"], outcome.error
        assert tools_of(outcome) == "model model model refund model model step"
        model.says("No.")
        assert "InputGuardrailTripwireTriggered" in (await run()).error

    async def test_a_reads_error_and_result_are_worded_as_the_sdk_would(self, serve, model):
        def explain(ctx, error):
            return f"{isinstance(error, LookupError)} {error}"

        @agents.function_tool(failure_error_function=explain)
        def find(name: str):
            return {"ada": support.Verdict(late=True)}[name]

        agent = agents.Agent("A", model=support.openai_agents_model(model.url), tools=[find])
        prompt = [("find", {"name": name}) for name in ("ada", "bob")]
        run = await serve(agent, profiles={"find": {"idempotent": True, "retries": 0}})
        plain = await agents.Runner.run(agent, script(prompt))
        assert (await run(prompt)).answer == plain.final_output == "Done: late=True | True 'bob'"

    async def test_a_model_by_name_on_the_responses_api(self, serve, provider):  # noqa: F811
        said = {"type": "output_text", "text": "Hello.", "annotations": []}
        message = {"type": "message", "id": "m", "role": "assistant", "content": [said]}
        usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
        done = {
            "type": "response.completed",
            "response": {"id": "r", "output": [message], "usage": usage},
        }
        provider.replies += [[{"type": "response.output_text.delta", "delta": "Hello."}, done]] * 2
        config = agents.RunConfig(model_provider=agents.OpenAIProvider(**provider.options))
        run = await serve(agents.Agent("A", model="scripted"), options={"run_config": config})
        outcome = await run(thread="t")
        assert (outcome.answer, outcome.usage) == ("Hello.", parl.Usage(1, 7, 2)), outcome.error
        await run(thread="t")
        assert provider.requests[1]["input"][1]["content"][0]["text"] == "Hello."


class Basket(middleware.AgentState):
    verdict: support.Verdict


class TestLangChain:
    async def test_middleware_and_state(self, serve, model):
        seen = []

        @tool
        def judge(runtime: ToolRuntime) -> Command:
            """Sets the state."""
            message = ToolMessage("judged", tool_call_id=runtime.tool_call_id)
            return Command(update={"verdict": support.Verdict(late=True), "messages": [message]})

        @tool(response_format="content_and_artifact")
        def look(runtime: ToolRuntime):
            """Reads it."""
            return {"late": runtime.state["verdict"].late}, "the file"

        @middleware.after_agent
        def note(state, runtime):
            seen.append(state["messages"][-2].artifact)

        chat = support.langchain_model(model.url)
        more = {"state_schema": Basket, "checkpointer": InMemorySaver()}
        layers = [note, middleware.ModelFallbackMiddleware(chat)]
        run = await serve(create_agent(chat, [judge, look], middleware=layers, **more))
        model.says(HttpError(400))
        outcome = await run(("judge", {}), ("look", {}))
        assert outcome.answer == 'Done: judged | {"late": true}', outcome.error
        assert tools_of(outcome) == "model judge model look model step" and seen == ["the file"]
        assert outcome.steps[4].output == {"late": True}

    async def test_a_summary_takes_the_place_of_earlier_turns(self, serve, model, shop):
        chat = support.langchain_model(model.url)
        short = middleware.SummarizationMiddleware(
            chat, trigger=("messages", 5), keep=("messages", 1)
        )
        run = await serve(support.langchain_agent(model.url, shop, middleware=[short]))
        model.scripts += ["One.", "Two.", "The gist.", "Three.", "Four."]
        answers = [(await run(thread="t")).answer for _ in range(3)]
        assert answers == ["One.", "Two.", "Three."]
        model.scripts.insert(0, "The gist again.")
        await run(thread="t")
        after = " ".join(map(text_of, model.requests[4]["messages"]))
        assert "The gist." in after and "Three." in after and "One." not in after

    async def test_a_write_is_in_doubt_though_a_middleware_catches_it(self, serve, model, shop):
        catching = middleware.ToolRetryMiddleware(max_retries=0)
        run = await serve(support.langchain_agent(model.url, shop, middleware=[catching]))
        outcome = await run(("refund", {"order_id": "o1", "cents": 13}))
        assert outcome.error_code == "write_in_doubt"

    async def test_a_hidden_interrupt_fails_the_run_and_says_what_to_use(self, serve, model):
        @tool
        def ask() -> str:
            """Asks."""
            from langgraph.types import interrupt

            return interrupt("Sure?")

        run = await serve(create_agent(support.langchain_model(model.url), [ask]))
        assert "can't use interrupt(); give the tool the profile" in (await run(("ask", {}))).error


def with_pydantic_ai(**more):
    return pydantic_ai.Agent(support.pydantic_ai_model(NOWHERE), **more)


def with_langchain(**more):
    return support.langchain_agent(NOWHERE, None, **more)


async def unlogged() -> None: ...


def busy_delegate():
    helper, asked = with_pydantic_ai(), []

    async def ask(text: str) -> str:
        asked.append(text)
        return (await helper.run(text)).output

    return with_pydantic_ai(tools=[ask])


def ask_first() -> str:
    """Asks."""
    return interrupt("Sure?")


def careless_delegate(does):
    helper, client = agents.Agent("B"), httpx.Client(transport=httpx.MockTransport(print))

    async def fetch(text: str) -> str:
        return (await agents.Runner.run(helper, client.get(text).text)).final_output

    async def save(ctx: agents.RunContextWrapper, text: str) -> str:
        return (await agents.Runner.run(helper, text, session=ctx.context.session)).final_output

    return agents.Agent("A", tools=[agents.function_tool(locals()[does])])


def own_graph():
    return StateGraph(MessagesState).add_node("a", unlogged).add_edge(START, "a").compile()


HOSTED_MCP = {"type": "mcp", "server_label": "x", "server_url": NOWHERE}
REFUSED = {
    "ExternalToolset": lambda: with_pydantic_ai(toolsets=[pydantic_ai.ExternalToolset([])]),
    "MCPServerTool": lambda: with_pydantic_ai(
        capabilities=[NativeTool(pydantic_ai.MCPServerTool(id="x", url=NOWHERE))]
    ),
    "needs to have a `model`": pydantic_ai.Agent,
    "ask, which runs another agent and does more": busy_delegate,
    "max_concurrency": lambda: with_pydantic_ai(max_concurrency=1),
    "capability function that has no id": lambda: with_pydantic_ai(capabilities=[lambda ctx: None]),
    "unlogged in a union": lambda: with_pydantic_ai(
        output_type=pydantic_ai.PromptedOutput([unlogged, support.Verdict])
    ),
    "fetch, which runs another agent": lambda: careless_delegate("fetch"),
    "save, which runs another agent": lambda: careless_delegate("save"),
    "run_config in the agent tool b": lambda: agents.Agent(
        "A", tools=[agents.Agent("B").as_tool("b", "", run_config=agents.RunConfig())]
    ),
    "a hosted MCP tool": lambda: create_agent(support.langchain_model(NOWHERE), [HOSTED_MCP]),
    "ask_first, which calls interrupt": lambda: create_agent(
        support.langchain_model(NOWHERE), [ask_first]
    ),
    "before_model, which calls interrupt": lambda: with_langchain(
        middleware=[middleware.before_model(lambda state, runtime: interrupt("Sure?"))]
    ),
    "HostedMCPTool": lambda: agents.Agent("A", tools=[agents.HostedMCPTool(HOSTED_MCP)]),
    "LocalShellTool": lambda: agents.Agent(
        "A", handoffs=[agents.Agent("B", tools=[agents.LocalShellTool(print)])]
    ),
    "on_stream in the agent tool b": lambda: agents.Agent(
        "A", tools=[agents.Agent("B").as_tool("b", "", on_stream=print)]
    ),
    "HumanInTheLoopMiddleware": lambda: with_langchain(
        middleware=[middleware.HumanInTheLoopMiddleware({"refund": True})]
    ),
    "interrupt_before": lambda: with_langchain(interrupt_before=["tools"]),
    "not from create_agent": own_graph,
}


@pytest.mark.parametrize("what", REFUSED)
def test_what_cannot_be_durable_is_refused_by_name(app, what):
    with pytest.raises(parl.ConfigError, match=f"a can't be made durable with .*{what}"):
        app.add_agent(REFUSED[what](), name="a")
    assert not app.tools()


def test_namesakes_must_have_one_profile(app):
    def pay() -> None: ...

    def look() -> None: ...

    app.add(look, idempotent=True)
    first, second = (agents.function_tool(f, name_override="pay") for f in (look, pay))
    agent = agents.Agent("A", tools=[first], handoffs=[agents.Agent("B", tools=[second])])
    with pytest.raises(parl.ConfigError, match="two tools named pay, whose profiles differ"):
        app.add_agent(agent)


def test_a_tools_longer_time_out_is_kept(app):
    app.add_agent(with_pydantic_ai(tools=[unlogged], tool_timeout=120), name="a")
    (spec,) = (tool.spec for tool in app.tools() if tool.spec.name == "a.unlogged")
    assert spec.profile.timeout_ms == 121_000


def test_dependencies_that_json_cannot_give_need_a_function(app):
    with pytest.raises(parl.ConfigError, match="can't become a Path; give add_agent a context="):
        app.add_agent(with_pydantic_ai(deps_type=Path), name="a")


def test_a_profile_makes_a_delegating_tool_one_step(app):
    app.add_agent(busy_delegate(), name="a", profiles={"ask": {}})
    (ask,) = (tool.spec for tool in app.tools() if tool.spec.name == "a.ask")
    assert ask.profile.ledgered
