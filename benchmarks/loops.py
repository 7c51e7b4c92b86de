"""The usual ways to run an agent, written plainly on the openai SDK, with no durability."""

import asyncio
import json
import re
from collections import defaultdict
from typing import Any

import openai

from benchmarks.paced import PacedModel, Transition
from benchmarks.scenarios import Scenario, app
from parl.testing import ToolCall
from parl_planner.prompts import Prompt
from parl_planner.toolset import Toolset
from parl_schemas.catalog import AppEntry, Catalog
from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import Status, StepOutcome
from parl_schemas.settings import Settings

# Shorter than PARL's own rules, with no examples, and with the same compact list of tools.
_REACT = """\
Answer the question, using these tools:
{tools}
Write "Thought:" and your reasoning, then "Action:" and a tool, then "Action Input:" and its \
arguments as JSON. You are then given an observation. End with "Final Answer:" and the answer."""


def plan(scenario: Scenario, end: str) -> str:
    lines = []
    for step in scenario.steps:
        args = (f"{k}={v if str(v)[0] == '$' else json.dumps(v)}" for k, v in step.args.items())
        lines.append(f"{step.name}({', '.join(args)})")
    return "\n".join(f"{number}. {line}" for number, line in enumerate([*lines, end], 1))


class Loops:
    def __init__(self, scenario: Scenario, model: PacedModel, client: openai.AsyncOpenAI) -> None:
        self._scenario, self._model, self._client = scenario, model, client
        catalog = Catalog.of([AppEntry(app=app.name, tools=[tool.spec for tool in app.tools()])])
        self._tools = Toolset(catalog, frozenset(step.name for step in scenario.steps))

    async def _turn(self, messages: Any, **more: Any) -> tuple[str, list[dict[str, str]]]:
        text, calls = "", defaultdict[int, dict[str, str]](lambda: {"name": "", "arguments": ""})
        create = self._client.chat.completions.create
        async for chunk in await create(model="scripted", messages=messages, stream=True, **more):
            for choice in chunk.choices:
                text += choice.delta.content or ""
                for part in choice.delta.tool_calls or ():
                    calls[part.index]["name"] += part.function.name or ""
                    calls[part.index]["arguments"] += part.function.arguments or ""
        return text, list(calls.values())

    async def react(self) -> str:
        scenario = self._scenario
        turns: list[Transition] = [
            f"Thought: I need {step.name}.\nAction: {step.name}\n"
            f"Action Input: {json.dumps(scenario.args(step))}"
            for step in scenario.steps
        ]
        self._model.expect([*turns, f"Final Answer: {scenario.answer}"])
        messages = [
            {"role": "system", "content": _REACT.format(tools=self._tools.listing)},
            {"role": "user", "content": scenario.question},
        ]
        while True:
            text, _ = await self._turn(messages)
            if not (action := re.search("Action: (.*)\nAction Input: (.*)", text)):
                return text.removeprefix("Final Answer: ")
            output = await scenario.call(action[1], json.loads(action[2]))
            messages.append({"role": "assistant", "content": text})
            messages.append({"role": "user", "content": f"Observation: {json.dumps(output)}"})

    async def plan_then_execute(self) -> str:
        """With PARL's own prompts."""
        scenario = self._scenario
        self._model.expect([plan(scenario, "join()"), scenario.answer])
        request = PlanRequest(
            request_id="r", round=1, kind="plan", catalog="", question=scenario.question
        )
        await self._turn(Prompt(request, self._tools, Settings()).messages())
        for number, step in enumerate(scenario.steps, 1):
            output = await scenario.call(step.name, args := scenario.args(step))
            request.steps[number] = StepOutcome(step.name, Status.SUCCESS, args, output)
        request.kind, request.may_replan = "join", True
        return (await self._turn(Prompt(request, self._tools, Settings()).messages()))[0]

    async def native(self) -> str:
        """Each turn asks for every call whose inputs exist, and they run together."""
        scenario, depths = self._scenario, list[int]()
        levels = defaultdict(list)
        for step in scenario.steps:
            depths.append(1 + max((depths[number - 1] for number in step.needs), default=0))
            levels[depths[-1]].append(ToolCall(step.name, scenario.args(step)))
        self._model.expect([*levels.values(), scenario.answer])
        messages: list[Any] = [{"role": "user", "content": scenario.question}]
        while True:
            text, calls = await self._turn(messages, tools=self._tools.definitions)
            if not calls:
                return text
            running = (scenario.call(c["name"], json.loads(c["arguments"])) for c in calls)
            outputs = await asyncio.gather(*running)
            asked = [{"id": call["name"], "type": "function", "function": call} for call in calls]
            messages.append({"role": "assistant", "tool_calls": asked})
            messages += [
                {"role": "tool", "tool_call_id": call["name"], "content": json.dumps(output)}
                for call, output in zip(calls, outputs, strict=True)
            ]
