"""One tool, with made-up readings: `parl ask --app examples.weather:app "Is it colder in ...?"`"""

from pydantic import BaseModel

import parl

app = parl.App("weather")

CELSIUS = {"oslo": 2, "madrid": 9, "lisbon": 16, "rome": 14, "cairo": 24}


class Reading(BaseModel):
    celsius: int


@app.tool(idempotent=True)
async def weather(city: str) -> Reading:
    """The current temperature in a city."""
    if city.lower() not in CELSIUS:
        raise parl.PermanentError(f"there is no station in {city}")
    return Reading(celsius=CELSIUS[city.lower()])


if __name__ == "__main__":
    print(app.run(plan='1. weather("Madrid")\n2. weather("Lisbon")\n3. finish([$1, $2])').answer)
