"""The project's tools. These two are samples, with made-up readings."""

import parl

app = parl.App("__NAME__")

CELSIUS = {"beijing": 8, "oslo": 2, "rome": 18, "singapore": 31}


@app.tool(idempotent=True)
async def weather(city: str) -> dict[str, int]:
    """The temperature in a city, in degrees Celsius."""
    if city.lower() not in CELSIUS:
        raise parl.PermanentError(f"there is no station in {city}; try {', '.join(CELSIUS)}")
    return {"temperature": CELSIUS[city.lower()]}


@app.tool(idempotent=True)
async def packing_list(temperatures: list[int]) -> list[str]:
    """What to pack for a trip through these temperatures."""
    return ["coat"] * (min(temperatures) < 15) + ["sun hat"] * (max(temperatures) > 25)
