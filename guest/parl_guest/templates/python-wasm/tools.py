"""The tools that the agent calls. These two are samples, with made-up data."""

import parl

app = parl.App("__NAME__")

READINGS = {
    "beijing": (8, "windy"),
    "oslo": (2, "snow"),
    "rome": (18, "sunny"),
    "singapore": (31, "humid"),
}
PRICES = {"down coat": 129.0, "wool coat": 89.5, "scarf": 19.9, "sun hat": 15.0}


@app.tool(idempotent=True)
async def weather(city: str) -> dict[str, str | int]:
    """The weather in a city, with the temperature in degrees Celsius."""
    if city.lower() not in READINGS:
        raise parl.PermanentError(f"there is no station in {city}; try {', '.join(READINGS)}")
    temperature, condition = READINGS[city.lower()]
    return {"city": city, "temperature": temperature, "condition": condition}


@app.tool(idempotent=True)
async def search_shop(query: str) -> list[dict[str, str | float]]:
    """The products whose names contain the query."""
    return [
        {"name": name, "price": price} for name, price in PRICES.items() if query.lower() in name
    ]
