"""An agent for tests and benchmarks. Its intent, `{"do": NAME, ...}`, picks what it does."""

import asyncio
import random

import corners
import faults

from parl_agent import (
    CallError,
    Error,
    ask,
    call_agent,
    call_tool,
    parl_clock_now,
    plan,
    receive,
    sleep,
)


async def handle_intent(intent):
    match intent["do"]:
        case "echo":
            return intent
        case "call":
            return await call_tool(intent["tool"], intent.get("args"))
        case "try":
            try:
                return {"ok": await call_tool(intent["tool"], intent.get("args"))}
            except CallError as error:
                return {"error": str(error)}
        case "chain":
            return [await call for call in numbered_calls(intent)]
        case "fan":
            return await asyncio.gather(*numbered_calls(intent))
        case "script":
            return [await step for step in steps(intent)]
        case "all":
            return await asyncio.gather(*steps(intent))
        case "race":
            return await race(steps(intent))
        case "ask":
            return await ask(intent["question"], **options(intent))
        case "plan":
            return await plan(intent["question"], tools=intent.get("tools"), **options(intent))
        case "agent":
            return await call_agent(intent["name"], intent.get("intent"))
        case "sleep":
            start = parl_clock_now()
            await sleep(intent["ms"] / 1000)
            return parl_clock_now() - start
        case "receive":
            return await receive(intent["name"], intent.get("timeout"))
        case "clock":
            return parl_clock_now()
        case "random":
            return random.getrandbits(64)
        case "log":
            return print(intent["text"])
        case "fail":
            raise Error(intent["error"])
        case "loop":
            return faults.spin()
        case "bomb":
            return faults.bomb()
        case "recurse":
            return faults.recurse(0)
        case "panic":
            raise AssertionError(intent.get("text", "the probe panicked"))
        case "big":
            return "x" * intent["bytes"]
        case "hold":
            return faults.hold(intent["bytes"])
        case "python":
            return await corners.run(intent["code"])
        case other:
            raise Error(f"the probe cannot do {other!r}")


def steps(intent):
    return map(handle_intent, intent["steps"])


def numbered_calls(intent):
    return (call_tool(intent["tool"], {"n": n}) for n in range(intent["n"]))


def options(intent):
    return {"instructions": intent.get("instructions"), "schema": intent.get("schema")}


async def race(coroutines):
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
