"""Two jobs for an agent, with tools that each take 800 ms and check what they are given."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from pydantic_core import to_jsonable_python

import parl
from examples import dispatch

TOOL_S = 0.8

app = parl.App("agents")


@dataclass(frozen=True)
class Step:
    tool: Callable[..., Any]
    args: dict[str, Any]  # "$2" stands for the output of step 2.
    output: Any
    writes: bool = False

    @property
    def name(self) -> str:
        return self.tool.__name__

    @property
    def needs(self) -> list[int]:
        return [int(value[1:]) for value in self.args.values() if str(value).startswith("$")]


@dataclass(frozen=True)
class Scenario:
    question: str
    steps: list[Step]
    answer: str

    def args(self, step: Step) -> dict[str, Any]:
        outputs = {f"${number}": step.output for number, step in enumerate(self.steps, 1)}
        return {name: outputs.get(str(value), value) for name, value in step.args.items()}

    async def call(self, name: str, args: dict[str, Any]) -> Any:
        (step,) = [step for step in self.steps if step.name == name]
        if args != self.args(step):
            raise parl.PermanentError(f"{name} got the wrong arguments: {args}")
        await asyncio.sleep(TOOL_S)
        return step.output


# Signatures for the risk check. As with the demo's tools, `_serve` gives them their bodies.
Finding = dict[str, Any]


async def check_identity(customer_id: str) -> Finding:
    """Whether a customer's documents are verified."""


async def check_sanctions(customer_id: str) -> Finding:
    """Matches on sanctions lists."""


async def get_credit_score(customer_id: str) -> Finding:
    """The credit bureau's score."""


async def get_payments(customer_id: str) -> Finding:
    """Late payments in the last year."""


async def check_device(customer_id: str) -> Finding:
    """Whether the customer's device is known."""


async def get_fraud_alerts(customer_id: str) -> Finding:
    """Open fraud alerts."""


async def decide_risk(
    identity: Finding,
    sanctions: Finding,
    score: Finding,
    payments: Finding,
    device: Finding,
    fraud: Finding,
) -> str:
    """Approve or decline a loan."""


_SHIP = "Ship from Rotterdam, shelf B-14: 3 x PUMP-7 cost 1260, against a credit of 5000."
_PART = {"part": "PUMP-7"}
_CUSTOMER = {"customer_id": "C-1042"}
_LOOK_UPS = {
    "identity": Step(check_identity, _CUSTOMER, {"verified": True}),
    "sanctions": Step(check_sanctions, _CUSTOMER, {"matches": 0}),
    "score": Step(get_credit_score, _CUSTOMER, {"score": 712}),
    "payments": Step(get_payments, _CUSTOMER, {"late": 1}),
    "device": Step(check_device, _CUSTOMER, {"known": True}),
    "fraud": Step(get_fraud_alerts, _CUSTOMER, {"alerts": 0}),
}

SCENARIOS = {
    "dispatch": Scenario(
        dispatch.QUESTION,
        [
            Step(dispatch.get_crm_credit, _CUSTOMER, _CUSTOMER | {"available": 5000}),
            Step(dispatch.get_erp_inventory, _PART, _PART | {"in_stock": 12, "unit_price": 420}),
            Step(dispatch.get_wms_storage, _PART, {"warehouse": "Rotterdam", "shelf": "B-14"}),
            Step(
                dispatch.evaluate_credit_risk,
                {"credit": "$1", "inventory": "$2", "quantity": 3},
                {"approved": True, "reason": "3 x PUMP-7 cost 1260, against a credit of 5000"},
            ),
            Step(dispatch.notify_dispatcher, {"risk": "$4", "storage": "$3"}, _SHIP, writes=True),
        ],
        _SHIP,
    ),
    "risk check": Scenario(
        "Customer C-1042 applies for a loan. Check them in every system, then decide.",
        [
            *_LOOK_UPS.values(),
            Step(decide_risk, {k: f"${n}" for n, k in enumerate(_LOOK_UPS, 1)}, "Approved."),
        ],
        "Approved.",
    ),
}


def _serve(scenario: Scenario, step: Step) -> None:
    @app.tool(idempotent=not step.writes)
    @wraps(step.tool)
    async def tool(**args: Any) -> Any:
        return await scenario.call(step.name, to_jsonable_python(args))


for _scenario in SCENARIOS.values():
    for _step in _scenario.steps:
        _serve(_scenario, _step)
