"""A hook is run again after a kill, so it can't make a write around the ledger."""

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent, middleware

from tests.system.frameworks import support

# LangChain drops it when a callback raises.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .ahandle_event")


def with_validator(url, tools):
    agent = pydantic_ai.Agent(support.pydantic_ai_model(url))

    @agent.output_validator
    def check(output):
        tools["note"]()
        return output

    return agent


def with_instructions(url, tools):
    def instructions(context, agent):
        return tools["note"]()

    return agents.Agent("A", model=support.openai_agents_model(url), instructions=instructions)


def with_hook(url, tools):
    @middleware.before_model
    def hook(state, runtime):
        tools["note"]()

    return create_agent(support.langchain_model(url), middleware=[hook])


def with_model_wrapper(url, tools):
    @middleware.wrap_model_call
    def wrapper(request, handler):
        tools["note"]()
        return handler(request)

    return create_agent(support.langchain_model(url), middleware=[wrapper])


@pytest.mark.parametrize("is_read", [True, False])
@pytest.mark.parametrize("make", [with_validator, with_instructions, with_hook, with_model_wrapper])
async def test_a_callback_may_call_a_read_and_no_write(app, serve, model, make, is_read):
    calls = []

    @app.tool(idempotent=is_read)
    def note():
        calls.append("note")
        return "Be brief."

    outcome = await (await serve(make(model.url, {"note": note})))()
    assert (outcome.status == "SUCCESS", bool(calls)) == (is_read, is_read), outcome.error
    assert is_read or "note has effects" in outcome.error
