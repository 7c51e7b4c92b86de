"""The app and the runs of the chaos test. Tools record their effects outside the engine, one
line each, in a file that every process appends to."""

import asyncio
import os
import random
from contextlib import suppress

import parl

app = parl.App("shop")

EFFECTS = "effects.txt"
FIRST_RECEIVE = 5  # The step at which an agent's run is parked.
SETTINGS = {
    "app": "tests.system.chaos.shop:app",
    "lease_ms": 2000,
    # The faults never stop, so what gives up after a few in a row is given more tries.
    "plan_attempts": 50,
    "plan_silence_ms": 3000,
    "unserved_timeout_ms": 120_000,
}


async def _effect(*words):
    """With time on both sides, so that kills land before it, and between it and its record."""
    await asyncio.sleep(random.uniform(0, 0.04))
    file = os.open(EFFECTS, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{' '.join(map(str, words))}\n".encode())
    os.close(file)
    await asyncio.sleep(random.uniform(0, 0.04))


@app.tool(idempotent=True, retries=20, max_qps=5000, coalesce=True)
async def quote(order: int):
    await asyncio.sleep(random.uniform(0, 0.1))
    return order * 3


@app.tool(idempotent=False, retries=20, eager=True)
async def charge(order: int, cents: int, idempotency_key: str):
    await _effect("charge", order, idempotency_key)
    return cents + 1


@app.tool(idempotent=False, undo="release", lock="order")
async def reserve(order: int):
    await _effect("reserve", order)
    return order


@app.tool(idempotent=False)
async def release(args: dict, output: int):
    await _effect("release", output)


@app.tool(idempotent=False, max_concurrency=64)
async def ship(order: int, paid: int):
    await _effect("ship", order)
    return paid + 1


@ship.batch
async def ship_many(calls):
    return await asyncio.gather(*(ship(**call) for call in calls))


@app.tool(idempotent=False, approval=True)
async def refund(order: int):
    await _effect("refund", order)
    return order * 3 + 2


def add_version(version):
    """In an executor's process, before it serves. Version 2 adds an approval and a parameter."""

    @app.tool(idempotent=False, approval=version > 1)
    async def wire(order: int):
        await _effect("wire", order, f"version{version}")
        return order * 3 + 2

    async def route(order: int):
        return "slow"

    async def route_2(order: int, express: bool = False):
        return "express" if express else "slow"

    app.add(route_2 if version > 1 else route, name="route", idempotent=True, retries=0)


@app.tool(idempotent=True)
async def crash():
    os._exit(1)


@app.tool(idempotent=True)
async def refuse():
    raise parl.PermanentError("refused")


@app.agent
async def fulfil(order: int):
    async def pay():
        cents = await quote(order)
        await asyncio.sleep(0.05)
        return await charge(order, cents)

    paid, _ = await asyncio.gather(pay(), reserve(order))
    heard = [await parl.receive("note") for _ in notes(order)]
    if kind(order) == "refused":
        await refuse()
    return [*heard, await ship(order, paid)]


def kind(order):
    if order < 0:
        return "parked"
    return {0: "asked", 1: "refused", 8: "refused", 9: "messaged"}.get(order % 10, "plain")


def is_agents(order):
    return order % 2 == 1 if kind(order) == "parked" else order % 10 >= 7


def notes(order):
    """The messages that the order's agent waits for."""
    waits = is_agents(order) and kind(order) in ("parked", "messaged")
    return [f"first of {order}", f"second of {order}"] if waits else []


async def send_notes(run, order):
    """Each goes twice, so an agent that took a copy would give the wrong answer."""
    with suppress(parl.Conflict):  # The run has ended, and the verdict judges how.
        for note in notes(order):
            for _ in range(2):
                await _send(run, note)


async def _send(run, note):
    while True:
        with suppress(parl.Unreachable):
            return await run.send("note", note, message_id=note.replace(" ", "-"))


async def unpark(run, order):
    await (send_notes(run, order) if is_agents(order) else run.approve(1))


def plan(order):
    if kind(order) == "parked":
        return f"1. refund({order})"
    last = "refuse() after $3" if kind(order) == "refused" else f"ship({order}, $3)"
    return f"1. quote({order})\n2. reserve({order})\n3. charge({order}, $1)\n4. {last}\n"


def code(order, pause_s=0.05):
    last = "refuse()" if kind(order) == "refused" else f"ship({order}, paid)"
    return (
        f"import time\nquotes = [quote({order})]\nreserve({order})\n"
        f"time.sleep({pause_s})\n[paid] = map(lambda cents: charge({order}, cents), quotes)\n{last}"
    )


def request(order, wired=False, with_code=False):
    if with_code and order > 0 and order % 20 in (5, 11, 15):
        return {"request_id": f"order{order}", "code": code(order)}
    if wired:
        return {"request_id": f"order{order}", "plan": f"1. wire({order})"}
    if is_agents(order):
        return {"request_id": f"order{order}", "agent": "fulfil", "intent": {"order": order}}
    what = {"question": f"Order {order}"} if kind(order) == "asked" else {"plan": plan(order)}
    return {"request_id": f"order{order}", **what}


def answer(order):
    if is_agents(order):
        return [*notes(order), order * 3 + 2]
    return f"Shipped {order}." if kind(order) == "asked" else order * 3 + 2


def scripted_model(request):
    """It streams slowly enough for a planner to be killed in the middle."""
    text = request["messages"][-1]["content"]
    order = int(text.rpartition(" ")[2])
    if text.startswith("Results"):
        return ["Shipped ", lambda: asyncio.sleep(0.1), f"{order}."]
    lines = plan(order).splitlines(keepends=True)
    return [item for line in lines for item in (line, lambda: asyncio.sleep(0.1))]
