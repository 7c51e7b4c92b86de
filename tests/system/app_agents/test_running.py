"""An app's agents on both hosts: submitted, waited for, called, cancelled and undone."""

import asyncio
import gc
import threading
import weakref
from decimal import Decimal

import pytest
from pydantic import BaseModel

import parl
from parl_executor_python.agents.instance import Instance
from tests.harness.hosts import embedded_only
from tests.harness.waiting import reaches, statuses, until
from tests.services.gateway.inloop import SECRET, gateway_on, path_of
from tests.system.app_agents.shop import Receipt, waits


class Customer(BaseModel):
    id: int


@pytest.fixture
def order(app, shop):
    @app.agent
    async def order(sku: str, customer: Customer, context: parl.Context) -> Receipt:
        """Places an order."""
        assert isinstance(customer.id, int) and context.context in ({}, {"token": "t"})
        prices = await asyncio.gather(shop.price(sku), shop.price("box"))
        receipt = await shop.charge(sum(prices))
        if sku == "dear":
            if not (await parl.receive("manager", timeout=3600))["ok"]:
                raise ValueError("the manager said no")
            await shop.ship(sku)
        return receipt

    return lambda sku: {"agent": "order", "intent": {"sku": sku, "customer": {"id": "7"}}}


async def test_an_agent_is_submitted_listed_and_called_from_plans_and_agents(host, app, order):
    @app.agent(name="twice", tools=["order"])
    async def two_orders():
        orders = (parl.call_agent("order", order(sku)["intent"]) for sku in "ab")
        return [receipt["amount"] for receipt in await asyncio.gather(*orders)]

    async with host.serve(app) as client:
        outcome = await client.run(**order("tea"), output_type=Receipt, context={"token": "t"})
        assert outcome.answer.amount == Decimal("19.00")
        assert [step.tool for step in outcome.steps.values()] == ["price", "price", "charge"]
        planned = await client.run(plan='1. order("tea", {"id": 7})\n2. finish($1.amount)')
        assert planned.answer == "19.00"
        assert (await client.run(agent="twice")).answer == ["19.00", "19.00"]
        wrong = await client.run(agent="order", intent={"sku": "tea", "customer": {}})
        assert wrong.error_code == "bad_request" and "customer.id: Field required" in wrong.error
        async with host.operate() as other:
            listed = (await other.agents())["order"]
            assert listed.versions[listed.main].description == "Places an order."
        assert await until(lambda: client.runs(agent="order"))
        with pytest.raises(parl.UnknownAgent, match="did you mean order"):
            await client.submit(agent="ordre")
        with pytest.raises(parl.Conflict, match="is deployed with its code"):
            await client.undeploy("order")


async def test_a_message_an_approval_and_an_undo(host, app, shop, order):
    async with host.serve(app) as client, host.operate() as other:
        yes, no, cancelled = [await client.submit(**order("dear")) for _ in range(3)]
        for run in (yes, no, cancelled):
            event = await waits(run)
            assert (event.args, (await run.status()).status) == ({"name": "manager"}, "WAITING")
        with pytest.raises(parl.Conflict, match="waits for a message"):
            await yes.approve(event.step)
        await (await other.get(yes.request_id)).send("manager", {"ok": True}, message_id="m-1")
        await yes.send("manager", {"ok": False}, message_id="m-1")
        await reaches(yes, 6, "WAITING")
        await yes.approve(6)
        await no.send("manager", {"ok": False})
        await cancelled.cancel()
        outcomes = [await run.result() for run in (yes, no, cancelled)]
        assert [outcome.status for outcome in outcomes] == ["SUCCESS", "FAILED", "CANCELLED"]
        assert "ValueError: the manager said no (test_running.py:" in outcomes[1].error
        assert [statuses(outcome)[3] for outcome in outcomes] == ["SUCCESS", "UNDONE", "UNDONE"]
        assert shop.calls.count("charge 19.00") == 3 and shop.calls.count("ship dear") == 1

        for run in (yes, await other.get(yes.request_id)):
            await run.send("manager", message_id="m-1")
            with pytest.raises(parl.Conflict, match="has ended SUCCESS"):
                await run.send("manager")
        plan = await client.submit(plan='1. gate("plan")')
        for run in (plan, await other.get(plan.request_id)):
            with pytest.raises(parl.Conflict, match="is not an agent's"):
                await run.send("manager")
        with pytest.raises(parl.ConfigError, match="the message is not JSON"):
            await plan.send("manager", object())
        await plan.cancel()


async def test_every_message_that_was_accepted_is_received_in_order(host, app, shop):
    @app.agent
    async def collect():
        await shop.gate("begin")
        found = []
        while len(found) < 30:
            try:
                found.append(await parl.receive("item", timeout=0.002))
            except TimeoutError:
                continue
        return found

    async with host.serve(app) as client:
        run = await client.submit(agent="collect")
        for number in range(30):
            await run.send("item", number)
            if number == 9:
                shop.gates["begin"].set()
        assert (await run.result()).answer == list(range(30))


async def test_an_agent_asks_the_model(host, app, shop, model):
    @app.agent
    async def advise():
        return await parl.ask("Which?"), await parl.plan("How much?", tools=["price"])

    model.scripts += ["Tea.", '1. price("tea")\n2. finish($1)']
    async with host.serve(app, **model.settings) as client:
        assert (await client.run(agent="advise")).answer == ["Tea.", "9.50"]


async def test_over_http(host, app, order):
    async with host.serve(app) as client, gateway_on(client, jwt_secret=SECRET) as gateway:
        caller = gateway.of("default")
        assert (await caller.post("/agent", order("tea"))).outcome()["answer"]["amount"] == "19.00"
        await caller.post("/runs", order("dear"), key=app.name)
        path, message = path_of(app.name), {"name": "manager", "value": {"ok": False}}
        await caller.once(path, "WAITING")
        for sender, body, status in (
            (gateway.of("default", "read submit"), message, 403),
            (gateway.of("other"), message, 404),
            (caller, {"value": 1}, 422),
            (caller, message | {"message_id": "m"}, 202),
        ):
            assert (await sender.post(f"{path}/messages", body)).status == status
        await caller.once(path, "FAILED")
        late = await caller.post(f"{path}/messages", message)
        assert late.status == 409 and "has ended FAILED" in late.text


@embedded_only
async def test_a_waiting_run_holds_no_task_thread_or_instance(host, app):
    @app.agent
    async def wait():
        return await parl.receive("go")

    async with host.serve(app) as client:
        await waits(await client.submit(agent="wait"))
        before = len(asyncio.all_tasks()), threading.active_count()
        runs = await asyncio.gather(*(client.submit(agent="wait") for _ in range(100)))
        await asyncio.gather(*map(waits, runs))
        await until(lambda: len(asyncio.all_tasks()) <= before[0])  # A commit is a task too.
        assert threading.active_count() <= before[1]

        def is_let_go():
            gc.collect()
            ids = {run.request_id for run in runs}
            return not any(type(o) is Instance and o.request_id in ids for o in gc.get_objects())

        await until(is_let_go)
        await runs[-1].send("go", 5)
        assert (await runs[-1].result()).answer == 5


@embedded_only
async def test_a_loop_logs_bytes_in_proportion_to_its_calls(host, app):
    @app.tool(idempotent=True)
    async def step(number: int): ...

    @app.agent
    async def loop(count: int):
        for number in range(count):
            await step(number)

    async with host.serve(app) as client:
        sizes = []
        for count in (100, 1000):
            run = await client.submit(agent="loop", intent={"count": count})
            assert len((await run.result()).steps) == count
            log = await client.transport.history(run._replies)
            sizes.append(sum(len(logged.record.model_dump_json()) for logged in log))
        assert sizes[1] < 11 * sizes[0]


def test_a_script_runs_an_agent_and_its_tools_are_still_plain_functions(app, shop, order, tmp_path):
    assert app.run(**order("tea"), data_dir=tmp_path).answer["amount"] == "19.00"
    assert shop.price("tea") == Decimal("9.50")
    assert asyncio.run(shop.charge(Decimal(1), "key")).id == "key"


@embedded_only
async def test_an_ended_run_leaves_its_tasks_to_no_collector(host, app, shop):
    tasks = weakref.WeakSet()

    @app.agent
    async def prices():
        both = [asyncio.ensure_future(shop.price(sku)) for sku in ("tea", "box")]
        tasks.update(both)
        await asyncio.gather(*both)
        return len(tasks)

    async with host.serve(app) as client:
        gc.disable()
        try:
            assert (await client.run(agent="prices")).answer == 2
            assert not tasks
        finally:
            gc.enable()
