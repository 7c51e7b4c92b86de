"""A pydantic-ai agent that defers its tool calls to PARL.

Set OPENAI_API_KEY, and OPENAI_BASE_URL and MODEL for another provider. Then:

    python -m examples.with_pydantic_ai
"""

import asyncio
import os

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    ToolDefinition,
)

import parl
from examples.weather import app


async def main() -> None:
    async with parl.connect(app) as client:
        tools = [
            ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["parameters"],
            )
            for tool in await client.tool_definitions("responses")
        ]
        agent = Agent(
            f"openai-chat:{os.getenv('MODEL', 'gpt-5')}",
            toolsets=[ExternalToolset(tools)],
            output_type=[str, DeferredToolRequests],
        )
        result = await agent.run("Is it colder in Oslo or Rome?")
        while isinstance(result.output, DeferredToolRequests):
            calls = [
                {"id": c.tool_call_id, "function": {"name": c.tool_name, "arguments": c.args or {}}}
                for c in result.output.calls
            ]
            messages = await client.run_tool_calls({"role": "assistant", "tool_calls": calls})
            outputs = {message["tool_call_id"]: message["content"] for message in messages}
            result = await agent.run(
                message_history=result.all_messages(),
                deferred_tool_results=DeferredToolResults(calls=outputs),
            )
        print(result.output)


asyncio.run(main())
