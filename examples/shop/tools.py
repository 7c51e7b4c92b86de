"""Python tools, with made-up prices."""

import parl

app = parl.App("shop")

CENTS = {"tea": 450, "jam": 320}


@app.tool(idempotent=True)
async def price(item: str) -> int:
    """The price of an item, in cents."""
    if item not in CENTS:
        raise parl.PermanentError(f"there is no {item}")
    return CENTS[item]


@app.tool(idempotent=False)
async def charge(cents: int, idempotency_key: str) -> dict:
    """Charges the customer's card."""
    return {"charged": cents, "receipt": idempotency_key[:8]}
