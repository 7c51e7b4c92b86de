"""Serves the three agents in processes that a test kills. Each is forked from this one, which has
done the imports. A line on standard input starts one, and it prints its id once it is serving.

The line is how many steps of a run the process lets happen. It drops whatever comes after them.
"""

import asyncio
import gc
import json
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import agents
from langchain.agents import middleware

import parl
from parl_executor.agent_instances import AgentInstances
from parl_executor.executor import Executor
from tests.harness.hosts import workers
from tests.system.frameworks import support

STEPS = 6  # Three requests, two calls, and a check of the answer.
PROMPT = support.script(("track", {"parcel": "p1"}), ("refund", {"order_id": "o1", "cents": 5}))


def with_check(framework, url, shop):
    def check(*args):
        shop.note("check")
        return agents.GuardrailFunctionOutput(None, False)

    if framework == "langchain":
        hook = middleware.after_agent(lambda state, runtime: check() and None)
        return support.langchain_agent(url, shop, middleware=[hook])
    agent = support.build(framework, url, shop)
    if framework == "pydantic_ai":
        agent.output_validator(lambda text: check() and text)
        return agent
    return agent.clone(output_guardrails=[agents.OutputGuardrail(check)])


def make_app(name, url):
    def noting(framework):
        def note(text):
            with Path(f"{framework}.txt").open("a") as file:
                file.write(f"{text}\n")

        return note

    app = parl.App(name)
    for framework in support.FRAMEWORKS:
        agent = with_check(framework, url, support.Shop(noting(framework)))
        app.add_agent(agent, name=f"{framework}_{name}", profiles=support.PROFILES)
    return app


def stop_after(steps):
    run_call, take_turn = Executor.submit, AgentInstances.submit

    def submit_call(self, call, *more, **keywords):
        return run_call(self, call, *more, **keywords) if call.step <= steps else None

    def submit_turn(self, turn, *more):
        if turn.turn < STEPS or steps > STEPS:
            take_turn(self, turn, *more)

    Executor.submit, AgentInstances.submit = submit_call, submit_turn


async def serve(app, settings, is_first):
    async with AsyncExitStack() as stack:
        if "kafka" in settings:
            await stack.enter_async_context(workers(app, settings))
        connection = parl.connect(None if "kafka" in settings else app, **settings)
        client = await stack.enter_async_context(connection)
        for name in [f"{framework}_{app.name}" for framework in support.FRAMEWORKS] * is_first:
            await client.submit(agent=name, intent={"prompt": PROMPT}, request_id=name)
        print(os.getpid(), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    name, url, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    app = make_app(name, url)
    import openai.resources.chat  # noqa: F401  Else each process would.

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    for line in sys.stdin:
        if not os.fork():
            stop_after(int(line))
            asyncio.run(serve(app, settings, int(line) == 1))
