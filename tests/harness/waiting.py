"""Waiting on conditions. The limits are only there to turn a hang into a failure."""

import asyncio
import inspect

PATIENCE_S = 60


async def until(condition):
    """Gives the condition's first true value. It may be async."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(0.01)


async def reaches(run, step, status):
    """Gives the event."""
    async with asyncio.timeout(PATIENCE_S):
        async for event in run.events():
            if (event.step, event.status) == (step, status):
                return event
    raise AssertionError(f"step {step} never became {status}: {await run.result()}")


def statuses(outcome):
    return {number: step.status for number, step in outcome.steps.items()}
