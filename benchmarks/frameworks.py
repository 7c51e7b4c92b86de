"""The time that `add_agent` adds to a turn: one model request and one tool call.

Each framework runs the same agent by itself, then under PARL, in alternate rounds. The model is
scripted and answers at once, and both ways stream from it. Run it from `make dev`'s environment.
"""

import argparse
import asyncio
import os
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import parl
from benchmarks.support import fleet, forget_settings, spread
from parl.testing import Script, ScriptedModel, ToolCall

Alone = Callable[[str], Awaitable[object]]


def count_down(request: dict[str, Any]) -> Script:
    """The prompt is the number of calls to make."""
    messages = request["messages"]
    made = sum(message["role"] == "tool" for message in messages)
    return [ToolCall("note", {"number": made})] if made < int(messages[0]["content"]) else ["done"]


async def note(number: int) -> str:
    """Takes a note."""
    return f"noted {number}"


def frameworks(url: str, turns: int) -> dict[str, tuple[Any, dict[str, Any], Alone]]:
    """Each agent, its options, and how it runs by itself."""
    client = AsyncOpenAI(base_url=url, api_key="none")
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
    first = pydantic_ai.Agent(model, tools=[note])
    chat = agents.OpenAIChatCompletionsModel("scripted", client)
    second = agents.Agent("notes", model=chat, tools=[agents.function_tool(note)])
    third = create_agent(ChatOpenAI(base_url=url, api_key="none", streaming=True), [note])
    limits = {"usage_limits": pydantic_ai.UsageLimits(request_limit=turns + 1)}

    async def drain(context: object, events: Any) -> None:
        async for _ in events:
            pass

    def run_second(prompt: str) -> Awaitable[None]:
        run = agents.Runner.run_streamed(second, prompt, max_turns=turns + 1)
        return drain(None, run.stream_events())

    return {
        "pydantic-ai": (first, limits, partial(first.run, event_stream_handler=drain, **limits)),
        "openai-agents": (second, {"max_turns": turns + 1}, run_second),
        "langchain": (third, {}, lambda prompt: third.ainvoke({"messages": [prompt]})),
    }


def make_app(url: str, turns: int) -> parl.App:
    app = parl.App("frameworks")
    for name, (agent, options, _) in frameworks(url, turns).items():
        for kind, profile in (("read", {"idempotent": True}), ("write", {})):
            app.add_agent(agent, name=f"{name}-{kind}", profiles={"note": profile}, options=options)
    return app


async def measure(client: parl.Client, url: str, turns: int, rounds: int) -> None:
    async def durable(name: str, prompt: str) -> None:
        outcome = await client.run(agent=name, intent={"prompt": prompt})
        made = [step for step in outcome.steps.values() if step.tool != f"{name}.step"]
        assert outcome.answer == "done" and len(made) == 2 * turns + 1, outcome.error

    for name, (_, _, alone) in frameworks(url, turns).items():
        ways = [alone, partial(durable, f"{name}-read"), partial(durable, f"{name}-write")]
        times: list[list[float]] = [[], [], []]
        for _ in range(rounds + 1):
            for way, taken in zip(ways, times, strict=True):
                began = time.perf_counter()
                await way(str(turns))
                taken.append((time.perf_counter() - began) * 1000 / turns)
        plain, *others = (taken[1:] for taken in times)  # The first round warms up.
        read, write = ([ms - base for ms, base in zip(t, plain, strict=True)] for t in others)
        print(f"| {name} | {statistics.median(plain):.1f} | {spread(read)} | {spread(write)} |")


async def main(options: argparse.Namespace, url: str, folder: str, kafka: str | None) -> None:
    print(
        "| ms a turn | Alone | Added, if the tool is a read | If it is a write |\n"
        + "|---" * 4
        + "|"
    )
    app = None if kafka else make_app(url, options.turns)
    async with parl.connect(app, kafka=kafka, data_dir=folder) as client:
        await measure(client, url, options.turns, options.rounds)


def __getattr__(name: str) -> parl.App:
    """`benchmarks.frameworks:app`, for the fleet's executor."""
    if name != "app":
        raise AttributeError(name)
    return make_app(os.environ["SCRIPTED_URL"], int(os.environ["SCRIPTED_TURNS"]))


agents.set_tracing_disabled(True)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--kafka", action="store_true", help="on a temporary fleet")
    options = parser.parse_args()
    forget_settings()
    with ExitStack() as stack:
        url = stack.enter_context(ScriptedModel(responder=count_down)).url
        os.environ.update(SCRIPTED_URL=url, SCRIPTED_TURNS=str(options.turns))
        os.environ["LANGSMITH_TRACING"] = "false"
        services = fleet("orchestrator", "executor-python", app="benchmarks.frameworks:app")
        kafka = stack.enter_context(services)[0] if options.kafka else None
        asyncio.run(main(options, url, stack.enter_context(TemporaryDirectory()), kafka))
