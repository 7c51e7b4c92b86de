"""A FastAPI server under uvicorn, which keeps a list of what it has done."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext
from typing import Annotated, Literal

import uvicorn
from fastapi import Depends, FastAPI, Form, Header, HTTPException, Query
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from tests.harness.waiting import until

TOKEN = "shop-token"
PRICES = {"tea": 450, "cake": 300, "jam": 200}


class Item(BaseModel):
    name: str
    cents: int = Field(gt=0)
    parts: list["Item"] = []


class Charge(BaseModel):
    cents: int
    script: list[int] = []
    """The status of each attempt. A 500 comes after the charge is made."""


class Wanted(BaseModel):
    items: list[dict]


class Shop:
    def __init__(self):
        self.charges, self.refunds, self.batches, self.attempts = {}, [], [], []
        self.healthy = True

        async def authorised(given: Annotated[object, Depends(HTTPBearer())]):
            if given.credentials != TOKEN:
                raise HTTPException(401)

        self.app = app = FastAPI(
            dependencies=[Depends(authorised)], generate_unique_id_function=lambda route: route.name
        )

        @app.get("/health")
        async def health() -> bool:
            return self.healthy

        @app.get("/prices/{item}")
        async def price(item: str) -> int:
            if item not in PRICES:
                raise HTTPException(404, f"no {item}")
            return PRICES[item]

        @app.post("/prices")
        async def prices(wanted: Wanted) -> dict:
            self.batches.append(names := [each["item"] for each in wanted.items])
            return {"prices": [PRICES.get(name, {"error": f"no {name}"}) for name in names]}

        @app.get("/search")
        async def search(
            tag: Annotated[list[str], Query()],
            sort: Literal["new", "old"] | None = None,
            x_region: Annotated[str | None, Header()] = None,
        ) -> list:
            return [tag, sort, x_region]

        @app.put("/items/{id}")
        async def put_item(id: int, item: Item) -> Item:
            return item

        @app.post("/notes")
        async def note(text: Annotated[str, Form()]) -> str:
            return text

        @app.post("/charges")
        async def charge(body: Charge, idempotency_key: Annotated[str, Header()]) -> dict:
            status = [*body.script, 200][self.attempts.count(idempotency_key)]
            self.attempts.append(idempotency_key)
            if status in (200, 500):
                self.charges[idempotency_key] = body.cents
            if status != 200:
                raise HTTPException(status)
            return {"id": idempotency_key}

        @app.post("/refunds")
        async def refund_many(wanted: Wanted) -> list:
            self.batches.append([each["cents"] for each in wanted.items])
            raise HTTPException(422, "the second is too large")

        @app.delete("/charges/{id}", status_code=204)
        async def refund(id: str) -> None:
            self.refunds.append(self.charges[id])

    @asynccontextmanager
    async def serving(self):
        """Gives the URL."""
        server = uvicorn.Server(uvicorn.Config(self.app, log_config=None, lifespan="off"))
        server.capture_signals = nullcontext  # Ctrl-C stays pytest's.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            task = asyncio.create_task(server.serve([listener]))
            try:
                await until(lambda: server.started or task.done())
                yield url
            finally:
                server.should_exit = True
                await task
