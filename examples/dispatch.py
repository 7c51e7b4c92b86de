"""Dispatching a spare part: three systems in parallel, a decision, and a message.

The systems are stand-ins that take as long as real ones might. With PARL_MODEL set, that model
writes the plan and the answer. Without it, a recorded plan is streamed at a model's pace.
"""

import asyncio
import re
import sys
from collections.abc import AsyncIterator

from pydantic import BaseModel

import parl
from parl.display import watch
from parl_schemas.settings import load_settings

app = parl.App("dispatch")

QUESTION = (
    "Customer C-1042 needs 3 of part PUMP-7. Look up their credit, the inventory and where the "
    "part is stored; evaluate the credit risk; then notify the dispatcher."
)
RECORDED_PLAN = """\
1. get_crm_credit(customer_id="C-1042")
2. get_erp_inventory(part="PUMP-7")
3. get_wms_storage(part="PUMP-7")
4. evaluate_credit_risk(credit=$1, inventory=$2, quantity=3)
5. notify_dispatcher(risk=$4, storage=$3)
6. finish($5)
"""


class Credit(BaseModel):
    customer_id: str
    available: int


class Inventory(BaseModel):
    part: str
    in_stock: int
    unit_price: int


class Storage(BaseModel):
    warehouse: str
    shelf: str


class Risk(BaseModel):
    approved: bool
    reason: str


@app.tool(idempotent=True)
async def get_crm_credit(customer_id: str) -> Credit:
    """The credit that a customer has left."""
    await asyncio.sleep(0.6)
    return Credit(customer_id=customer_id, available=5000)


@app.tool(idempotent=True)
async def get_erp_inventory(part: str) -> Inventory:
    """The stock and price of a part."""
    await asyncio.sleep(0.8)
    return Inventory(part=part, in_stock=12, unit_price=420)


@app.tool(idempotent=True)
async def get_wms_storage(part: str) -> Storage:
    """Where a part is stored."""
    await asyncio.sleep(1.1)
    return Storage(warehouse="Rotterdam", shelf="B-14")


@app.tool(idempotent=True)
async def evaluate_credit_risk(credit: Credit, inventory: Inventory, quantity: int) -> Risk:
    """Whether an order can go out on credit."""
    await asyncio.sleep(0.5)
    if quantity > inventory.in_stock:
        return Risk(approved=False, reason=f"only {inventory.in_stock} are in stock")
    cost = quantity * inventory.unit_price
    reason = f"{quantity} x {inventory.part} cost {cost}, against a credit of {credit.available}"
    return Risk(approved=cost <= credit.available, reason=reason)


@app.tool(idempotent=False)
async def notify_dispatcher(risk: Risk, storage: Storage) -> str:
    """Tell the dispatcher to ship an order or to hold it."""
    await asyncio.sleep(0.3)
    action = f"Ship from {storage.warehouse}, shelf {storage.shelf}" if risk.approved else "Hold"
    return f"{action}: {risk.reason}."


async def recorded_plan() -> AsyncIterator[str]:
    for token in re.findall(r"\w+|\W", RECORDED_PLAN):
        await asyncio.sleep(0.012)
        yield token


async def main() -> bool:
    settings = load_settings()
    print(f"{QUESTION}\n")
    print(f"Running on Kafka at {settings.kafka}." if settings.kafka else "Running embedded.")
    async with parl.connect(app) as client:
        if settings.model:
            print(f"Asking {settings.model}.\n")
            run = await client.submit(QUESTION)
        else:
            print("PARL_MODEL is not set, so this streams a recorded plan; no model is asked.\n")
            run = await client.submit(plan=recorded_plan())
        return (await watch(run)).status == "SUCCESS"


if __name__ == "__main__":
    try:
        sys.exit(0 if asyncio.run(main()) else 1)
    except parl.ParlError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Cancelled.")
