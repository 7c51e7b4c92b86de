"""A replay repeats no effect and comes to the same answer. Every step here needs one."""

import asyncio
import threading
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import agents
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent, middleware
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from pydantic_ai.capabilities import SelectModel

from parl.testing import HttpError, ToolCall
from parl_executor_python.agents.context_changes import ContextChanges
from tests.harness.waiting import PATIENCE_S
from tests.system.frameworks import support
from tests.system.frameworks.support import KEY, script, stored, text_of, tools_of

TRACK, REFUND = ("track", {"parcel": "p1"}), ("refund", {"order_id": "o1", "cents": 5})


class Cart:
    def __init__(self):
        self.items = []


@dataclass
class Account:
    api_key: str
    calls: int = 0


@dataclass
class Deps:
    account: Account
    stock: dict
    cart: Cart = field(default_factory=Cart)


class TestContext:
    async def test_only_the_runs_own_changes_are_logged(self, serve, model, tmp_path):
        stock = {"of-others": 1}
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url), deps_type=Deps)

        @agent.tool
        def buy(ctx: pydantic_ai.RunContext[Deps], n: int) -> str:
            ctx.deps.account.calls += 1
            ctx.deps.cart.items.append(f"item-{n}")
            ctx.deps.stock[str(n)] = 0
            if n == 3:
                raise OSError(f"{ctx.deps.account.api_key} has expired")
            return f"{ctx.deps.account.calls} {len(ctx.deps.cart.items)}"

        run = await serve(agent, context=lambda run: Deps(Account(KEY), stock))
        outcome = await run(*[("buy", {"n": n}) for n in range(3)])
        assert outcome.answer == "Done: 1 1 | 2 2 | 3 3", outcome.error
        assert list(stock) == ["of-others", "0", "1", "2"]
        assert stored(tmp_path).count("item-0") == 1
        assert "*** has expired" in (await run(("buy", {"n": 3}))).error
        assert KEY not in stored(tmp_path) and "of-others" not in stored(tmp_path)

    async def test_a_rerun_repeats_the_changes_of_the_steps_that_it_reuses(self, serve, model):
        agent = pydantic_ai.Agent(support.pydantic_ai_model(model.url), deps_type=list)

        @agent.tool
        def buy(ctx: pydantic_ai.RunContext[list], n: int) -> int:
            ctx.deps.append(n)
            return n

        @agent.tool
        def total(ctx: pydantic_ai.RunContext[list]) -> int:
            return sum(ctx.deps)

        run = await serve(agent, context=lambda run: [], profiles={"total": {"idempotent": True}})
        first = await run(("buy", {"n": 5}), ("total", {}))
        again = await run.client.rerun(await run.client.get(first.request_id), from_step=4)
        assert (await again.result()).answer == first.answer == "Done: 5 | 5"

    def test_changes_that_are_logged_out_of_order_come_to_the_same(self):
        live, replayed = (ContextChanges({"seen": [], "gone": 1}) for _ in range(2))
        before, logged = live.snapshot(), []
        del live.context["gone"]
        for item in "ab":
            live.context["seen"].append(item)
            logged.append(live.since(before))
        for changes in reversed(logged):
            replayed.repeat(changes)
        assert replayed.context == {"seen": ["a", "b"]}


class TestPydanticAI:
    @pytest.fixture
    def make(self, model):
        return partial(pydantic_ai.Agent, support.pydantic_ai_model(model.url))

    async def test_an_output_function_is_a_write(self, serve, model, make, shop):
        def refund(order_id: str, cents: int) -> support.Verdict:
            return support.Verdict(late=bool(shop.refund(order_id, cents, pydantic_ai.ModelRetry)))

        agent = make(output_type=[refund])
        run = await serve(agent, profiles={"refund": {"approval": "$cents > 1"}})
        model.scripts += [[ToolCall("final_result", REFUND[1] | {"cents": n})] for n in (-1, 5)]
        outcome = await run(decide=[True])
        assert (outcome.answer, shop.effects) == ({"late": True}, ["refund o1 5"]), outcome.error
        assert "must be positive" in text_of(model.requests[1]["messages"][-1])
        assert tools_of(outcome) == "model refund model refund"

    @pytest.mark.parametrize("called", ["ask", "final_result"])
    async def test_a_sub_agent_behind_a_toolset_or_an_output_function_keeps_its_approvals(
        self, serve, model, make, shop, called
    ):
        helper = support.build("pydantic_ai", model.url, shop)

        async def ask(text: str) -> str:
            print("Asking.")
            return (await helper.run(text, deps=support.Customer())).output

        toolsets = [pydantic_ai.FunctionToolset([ask])]
        agent = make(toolsets=toolsets) if called == "ask" else make(output_type=[ask])
        run = await serve(agent, profiles={"refund": {"approval": True}})
        outcome = await run((called, {"text": script(REFUND)}), decide=[True])
        assert outcome.answer.endswith("Done: refunded 5") and shop.effects == ["refund o1 5"]

    async def test_an_output_validator_is_a_step(self, serve, model, make):
        agent, seen = make(), []

        @agent.output_validator
        async def check(text: str) -> str:
            await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 1)
            seen.append(text)
            if text == "Rude.":
                raise pydantic_ai.ModelRetry("be polite")
            return text.replace("Ada", "madam")

        run = await serve(agent)
        model.scripts += ["Rude.", "Hello, Ada.", "Unchanged."]
        assert (await run()).answer == "Hello, madam." and seen == ["Rude.", "Hello, Ada."]
        assert "be polite" in text_of(model.requests[1]["messages"][-1])
        outcome = await run()
        assert (outcome.answer, outcome.steps[2].output) == ("Unchanged.", None)

    async def test_every_turn_has_the_system_prompt(self, serve, model, make, tmp_path):
        run = await serve(make(system_prompt="Be brief."))
        model.says(HttpError(400))
        for thread in ("failed", "failed", "failed", "good", "good"):
            await run(thread=thread)
        for request in model.requests:
            said = [text_of(m) for m in request["messages"] if m["role"] == "system"]
            assert said == ["Be brief."]
        assert len(model.requests) == 5 and "Be brief." not in stored(tmp_path)

    async def test_a_selected_model(self, serve, model, make):
        other = support.pydantic_ai_model(model.url)
        run = await serve(make(capabilities=[SelectModel(lambda ctx: other)]))
        assert (await run()).answer == "Done: "

    async def test_a_list_of_tools_is_logged_once(self, serve, make, tmp_path):
        tools = [pydantic_ai.Tool(lambda: "Noon.", name="time", description="Tells the time.")]
        agent = make()
        agent.toolset(lambda ctx: pydantic_ai.FunctionToolset(tools))
        outcome = await (await serve(agent))(("time", {}), ("time", {}))
        assert outcome.answer == "Done: Noon. | Noon."
        assert stored(tmp_path).count("Tells the time.") == 1


class TestOpenAIAgents:
    async def test_hooks_handoffs_and_tool_guardrails_run_once(self, serve, model):
        seen, numbers = [], count(1)

        class Audit(agents.AgentHooks):
            async def on_tool_end(self, context, agent, tool, result):
                seen.append(result)

        class Count(agents.RunHooks):
            async def on_handoff(self, context, from_agent, to_agent):
                seen.append(to_agent.name)

        def pick(ctx):
            ctx.context["flight"] = next(numbers)

        @agents.tool_input_guardrail
        def once(data):
            seen.append("checked")
            verdict = agents.ToolGuardrailFunctionOutput
            return verdict.allow() if len(seen) < 3 else verdict.reject_content("No more.")

        @agents.function_tool(tool_input_guardrails=[once])
        def check(ctx: agents.RunContextWrapper) -> support.Verdict:
            return support.Verdict(late=ctx.context["flight"] == 1)

        chat = support.openai_agents_model(model.url)
        seats = agents.Agent("Seats", model=chat, tools=[check], hooks=Audit())
        desk = agents.Agent("Desk", model=chat, handoffs=[agents.handoff(seats, on_handoff=pick)])
        run = await serve(desk, options={"hooks": Count()})
        outcome = await run(("transfer_to_seats", {}), ("check", {}), ("check", {}))
        assert outcome.answer.endswith("| late=True | No more."), outcome.error
        assert seen == ["Seats", "checked", support.Verdict(late=True), "checked"]

    async def test_dynamic_instructions_are_a_step(self, serve, model, shop, tmp_path):
        asked = []

        async def instructions(ctx, agent):
            asked.append(await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 1))
            return "Be brief. " * 30

        agent = support.build("openai_agents", model.url, shop).clone(instructions=instructions)
        outcome = await (await serve(agent))(TRACK)
        assert tools_of(outcome) == "step model track step model" and len(asked) == 2
        assert {request["messages"][0]["content"] for request in model.requests} == {
            "Be brief. " * 30
        }
        assert stored(tmp_path).count("Be brief. " * 30) == 1

    async def test_a_hooks_call_of_an_app_tool_is_a_step(self, app, serve, model):
        @app.tool(idempotent=False, approval=True)
        async def greet() -> None: ...

        class Greet(agents.AgentHooks):
            async def on_start(self, context, agent):
                await greet()

        agent = agents.Agent("A", model=support.openai_agents_model(model.url), hooks=Greet())
        assert tools_of(await (await serve(agent))(decide=[True])) == "greet model"

    async def test_a_refused_prompt_does_not_come_back_from_the_thread(self, serve, model):
        @agents.input_guardrail(run_in_parallel=False)
        def screen(ctx, agent, text):
            return agents.GuardrailFunctionOutput(None, "p1" in str(text))

        chat = support.openai_agents_model(model.url)
        run = await serve(agents.Agent("A", model=chat, input_guardrails=[screen]))
        assert (await run(TRACK, thread="t")).status == "FAILED"
        assert (await run(thread="t")).status == "SUCCESS"

    async def test_an_mcp_server_does_not_retry_a_write(self, serve, model):
        retries = {}

        class Till(MCPServerStdio):
            async def connect(self): ...

            async def list_tools(self, *_):
                from mcp.types import Tool

                return [Tool(name=name, input_schema={}) for name in ("price", "charge")]

            async def call_tool(self, name, *_, **__):
                retries[name] = self.max_retry_attempts
                raise TimeoutError

        servers = [Till({"command": "unused"}, max_retry_attempts=2)]
        agent = agents.Agent("A", model=support.openai_agents_model(model.url), mcp_servers=servers)
        run = await serve(agent, profiles={"price": {"idempotent": True, "retries": 0}})
        assert (await run(("price", {}), ("charge", {}))).error_code == "write_in_doubt"
        assert retries == {"price": 2, "charge": 0}


@middleware.wrap_tool_call
def hide_errors(request, handler):
    try:
        return handler(request)
    except Exception as error:
        return ToolMessage(f"Try again: {error}", tool_call_id=request.tool_call["id"])


class TestLangChain:
    @pytest.mark.parametrize(
        ("layer", "fault"),
        [
            (middleware.ToolRetryMiddleware(initial_delay=0), "raise"),
            (hide_errors, "raise"),
            (None, "misread"),
            (None, "misread and handle"),
            ("give up", "hang"),
        ],
    )
    async def test_nothing_hides_or_repeats_a_write_in_doubt(self, serve, model, layer, fault):
        paid, began, released = [], asyncio.Event(), threading.Event()
        loop = asyncio.get_running_loop()

        @tool
        def pay(cents: int) -> str:
            """Pays."""
            paid.append(cents)
            loop.call_soon_threadsafe(began.set)
            if fault == "hang":
                released.wait()
            if fault == "raise":
                raise OSError("the line went dead")
            return support.Verdict.model_validate({})

        @middleware.wrap_tool_call
        async def give_up(request, handler):
            task = asyncio.create_task(handler(request))
            await asyncio.wait(
                [task, asyncio.create_task(began.wait())], return_when="FIRST_COMPLETED"
            )
            if task.cancel():
                return ToolMessage("Too slow.", tool_call_id=request.tool_call["id"])
            return task.result()

        pay.handle_validation_error = fault.endswith("handle")
        layers = [give_up if layer == "give up" else layer] if layer else []
        run = await serve(
            create_agent(support.langchain_model(model.url), [pay], middleware=layers)
        )
        outcome = await run(*[("pay", {"cents": cents}) for cents in ("many", 5, 5)])
        released.set()
        assert (outcome.error_code, paid) == ("write_in_doubt", [5])

    async def test_sync_middleware(self, serve, model, shop):
        @middleware.wrap_model_call
        def note(request, handler):
            shop.note("asked")
            return handler(request)

        layers = [middleware.ModelRetryMiddleware(), note, hide_errors]
        run = await serve(support.langchain_agent(model.url, shop, middleware=layers))
        outcome = await run(REFUND)
        assert (outcome.answer, outcome.usage.model_calls) == ("Done: refunded 5", 2)
        assert shop.effects == ["asked", "refund o1 5", "asked"]

    async def test_sync_tools_do_not_queue_for_a_thread(self, serve, model):
        everyone = threading.Barrier(34, timeout=PATIENCE_S)  # More than any default pool has.

        def meet() -> int:
            """Waits for the others."""
            return everyone.wait()

        agent = create_agent(support.langchain_model(model.url), [meet])
        run = await serve(agent, profiles={"meet": {"max_concurrency": everyone.parties}})
        assert (await run([("meet", {})] * everyone.parties)).status == "SUCCESS"

    async def test_a_hook_may_change_a_message_in_place(self, serve, model, shop):
        @middleware.after_agent
        def censor(state, runtime):
            state["messages"][-1].content = "I can't say."

        run = await serve(support.langchain_agent(model.url, shop, middleware=[censor]))
        assert (await run()).answer == "I can't say."

    async def test_a_hook_that_raises_is_not_called_again(self, serve, model, shop):
        @middleware.after_agent
        def report(state, runtime):
            shop.note("sent")
            raise ValueError("no receipt")

        run = await serve(support.langchain_agent(model.url, shop, middleware=[report]))
        assert "no receipt" in (await run()).error and shop.effects == ["sent"]

    async def test_a_hook_that_returns_every_message_logs_none_again(
        self, serve, model, shop, tmp_path
    ):
        @middleware.before_model
        def keep_all(state, runtime):
            return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"]]}

        run = await serve(support.langchain_agent(model.url, shop, middleware=[keep_all]))
        model.scripts += [[ToolCall(*TRACK)], [ToolCall(*REFUND)], "Late."]
        assert (await run()).answer == "Late." and len(model.requests[-1]["messages"]) == 5
        assert stored(tmp_path).count("p1 is late") == 1

    async def test_a_redacted_prompt_never_reaches_the_model(self, serve, model, shop):
        layers = [middleware.PIIMiddleware("email")]
        helper = support.langchain_agent(model.url, shop, middleware=layers)

        @tool
        def ask(text: str) -> str:
            """Asks."""
            return helper.invoke({"messages": [f"{text}@example.com"]})["messages"][-1].content

        chat = support.langchain_model(model.url)
        run = await serve(create_agent(chat, [ask], middleware=layers))
        model.scripts += [[HttpError(400)], [ToolCall("ask", {"text": "bob"})], "Hello.", "Bye."]
        await run(("mail", {"to": "ada@example.com"}), thread="t")
        assert (await run(thread="t")).answer == "Bye."
        assert "@example.com" not in str(model.requests)

    async def test_a_thread_carries_the_state_that_a_checkpointer_would(self, serve, model, shop):
        limit = middleware.ModelCallLimitMiddleware(thread_limit=2, run_limit=1)
        more = {"middleware": [limit], "checkpointer": InMemorySaver()}
        run = await serve(support.langchain_agent(model.url, shop, **more))
        answers = [(await run(thread="t")).answer for _ in range(3)]
        assert answers[:2] == ["Done: "] * 2 and "thread limit (2/2)" in answers[2]
