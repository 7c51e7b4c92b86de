"""A user's program for test_types.py. mypy reports any `ignore` here that hides no error."""

from typing import Any, Literal, assert_type

from pydantic import BaseModel

import parl
from parl.testing import ScriptedModel


class Receipt(BaseModel):
    cents: int


app = parl.App("shop")
READ: parl.ProfileKeywords = {"idempotent": True, "secret": ["card"]}
LOCAL: parl.SettingsKeywords = {"data_dir": "runs", "kafka": None}


def registering() -> None:
    app.tool(**READ)
    app.tool(idempotent=True, retrys=1)  # type: ignore[call-arg]
    app.tool(retries=1)  # type: ignore[call-arg]
    app.tool(idempotent=True, secret="card")  # type: ignore[arg-type]
    app.add(len, idempotent=True, max_qps=5)
    app.add(len, idempotent=True, max_qsp=5)  # type: ignore[call-arg]


@app.tool(idempotent=False)
async def charge(cents: int, idempotency_key: str = "") -> Receipt:
    return Receipt(cents=cents)


@app.agent(schedule="every 1h", tools=[charge])
async def order(cents: int = 1) -> Receipt:
    assert_type(await charge(cents), Receipt)
    assert_type(await order(), Receipt)
    app.agent(shedule="every 1h")  # type: ignore[call-overload]
    return await charge("1")  # type: ignore[arg-type]


def connecting(model: ScriptedModel) -> None:
    parl.connect(app, **LOCAL)
    parl.connect(app, **model.settings)
    parl.connect(app, kafak="broker:9092")  # type: ignore[call-arg]
    parl.connect(app, preset="fast")  # type: ignore[arg-type]
    parl.connect_blocking(app, kafak="broker:9092")  # type: ignore[call-arg]
    app.run("Why?", modle="small")  # type: ignore[call-arg]


async def asking(client: parl.Client) -> None:
    run = await client.submit("Why?", output_type=Receipt)
    assert_type((await run.result()).answer, Receipt)
    assert_type(await client.rerun(run), parl.Run[Receipt])
    assert_type(await client.get("id", output_type=Receipt), parl.Run[Receipt])
    assert_type((await client.run("Why?", output_type=list[Receipt])).answer, list[Receipt])
    assert_type((await client.run("Why?", output_type=Literal["a"])).answer, Literal["a"])
    assert_type((await client.run("Why?")).answer, Any)
    assert_type(await client.submit("Why?"), parl.Run[Any])
    assert_type(await client.submit("Why?", output_type=int | None), parl.Run[int | None])
    assert_type((await run.status()).answer, Any)
    await client.run("Why?", tennant="acme")  # type: ignore[call-arg]


def blocking(client: parl.BlockingClient) -> None:
    run = client.submit(plan=iter(["1. finish(1)"]), output_type=Receipt)
    assert_type(run.result().answer, Receipt)
    assert_type(client.rerun(run), parl.BlockingRun[Receipt])
    assert_type(client.get("id", output_type=Receipt).result().answer, Receipt)
    assert_type(client.run("Why?", output_type=Receipt).answer, Receipt)
    assert_type(client.run("Why?").answer, Any)
    assert_type(app.run("Why?", output_type=Receipt, model="small").answer, Receipt)
    assert_type(app.run(plan="1. finish(1)").answer, Any)
    assert_type(client.run(code=iter(["finish(1)"])).answer, Any)
    client.run("Why?", tennant="acme")  # type: ignore[call-arg]
