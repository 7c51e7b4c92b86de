"""A support assistant behind FastAPI. docs/conversations.md walks through it.

PARL_MODEL=... PARL_MODEL_API_KEY=... uvicorn examples.support_chat:api

It signs nobody in. A real service must check that a thread is its caller's, and that an approver
is a manager.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse

import parl

app = parl.App("support")
PAYMENTS = Path("payments.jsonl")  # Stands in for the payment provider.


@app.tool(idempotent=True)
async def orders() -> list[dict[str, Any]]:
    """The customer's orders."""
    return [
        {"id": "A-1", "item": "kettle", "cents": 3500},
        {"id": "A-2", "item": "piano", "cents": 89_000},
    ]


@app.tool(idempotent=False, approval="$cents > 5000", on_unknown="wait")
def refund(order: str, cents: int, context: parl.Context) -> dict[str, Any]:
    """Pays the money for an order back."""
    payment = {"order": order, "cents": cents, "reference": context.idempotency_key}
    with PAYMENTS.open("a") as file:
        print(json.dumps(payment), file=file)
    return payment


@refund.verify
def find_refund(context: parl.Context) -> dict[str, Any]:
    for line in PAYMENTS.read_text().splitlines() if PAYMENTS.exists() else ():
        if (payment := json.loads(line))["reference"] == context.idempotency_key:
            return dict(payment)
    raise parl.NotApplied


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, parl.Client]]:
    async with parl.connect(app) as client:  # It takes up the runs that were live before a restart.
        yield {"parl": client}


api = FastAPI(lifespan=lifespan)
Text = Annotated[str, Body()]


@api.exception_handler(parl.ParlError)
async def refuse(request: Request, error: parl.ParlError) -> JSONResponse:
    statuses = {parl.UnknownRun: 404, parl.Conflict: 409, parl.ConfigError: 422}
    return JSONResponse({"error": str(error)}, statuses.get(type(error), 503))


@api.post("/chats/{thread}/messages/{id}")
async def say(
    request: Request,
    thread: str,
    id: str,
    text: Annotated[str, Body(embed=True)],
    last_event_id: Annotated[int, Header()] = 0,
) -> StreamingResponse:
    """The page makes up `id`. Sent again, it attaches to its run, and the stream goes on."""
    run = await request.state.parl.submit(
        text, thread=thread, request_id=id, interactive=True, max_tokens=20_000
    )

    async def events() -> AsyncIterator[str]:
        async for event in run.events(last_event_id):
            if event.waits_for or event.kind in ("text", "restart", "end"):
                name, data = event.waits_for or event.kind, event.model_dump_json(exclude_none=True)
                yield f"id: {event.seq + 1}\nevent: {name}\ndata: {data}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@api.post("/answers/{id}/{step}", status_code=204)
async def answer(
    request: Request, id: str, step: int, value: Annotated[Any, Body(embed=True)]
) -> None:
    await (await request.state.parl.get(id)).respond(step, value)


@api.post("/approvals/{id}/{step}", status_code=204)
async def approve(
    request: Request, id: str, step: int, by: Text, cents: Annotated[int | None, Body()] = None
) -> None:
    changes = None if cents is None else {"cents": cents}
    await (await request.state.parl.get(id)).approve(step, args=changes, by=by)


@api.get("/chats/{thread}")
async def history(request: Request, thread: str) -> list[dict[str, Any]]:
    turns = await request.state.parl.thread(thread)
    return [{"said": turn.question, "answer": turn.answer} for turn in turns]


@api.delete("/chats/{thread}", status_code=204)
async def forget(request: Request, thread: str) -> None:
    await request.state.parl.forget(thread=thread)
