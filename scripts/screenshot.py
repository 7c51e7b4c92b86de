"""Remake docs/images/dashboard.png from a real run. The model is scripted, and the tools sleep."""

import asyncio
from typing import Any

import parl
from parl.testing import Pause, ScriptedModel
from scripts.browsing import ROOT, dashboard

app = parl.App("trips")

QUESTION = "Hold a seat on tomorrow's calmest ferry from Tromsø."
PLAN = [
    '1. geocode(place="Tromsø")\n',
    '2. ferries(port="Tromsø", day="tomorrow")\n',
    "3. forecast(lat=$1.lat, lon=$1.lon)\n",
    "4. for $trip in $2: seats(trip=$trip)\n",
    "5. if $3.wind_kmh < 40: hold_seat(trip=$4[0].trip)\n",
    '6. notify(text="Your seat is ${5.seat}")\n',
]


@app.tool(idempotent=True)
async def geocode(place: str) -> dict[str, float]:
    await asyncio.sleep(0.15)
    return {"lat": 69.65, "lon": 18.96}


@app.tool(idempotent=True)
async def ferries(port: str, day: str) -> list[str]:
    await asyncio.sleep(0.2)
    return ["T-0715", "T-1130", "T-1645"]


@app.tool(idempotent=True, backoff_ms=100)
async def forecast(lat: float, lon: float, context: parl.Context) -> dict[str, Any]:
    await asyncio.sleep(0.25)
    if context.attempt < 3:
        raise ConnectionError("the weather service answered 503")
    return {"wind_kmh": 22, "waves_m": 0.8}


@app.tool(idempotent=True, resources=["booking_api"])
async def seats(trip: str) -> dict[str, Any]:
    await asyncio.sleep(0.18)
    return {"trip": trip, "free": 14}


@app.tool(idempotent=False, resources=["booking_api"])
async def hold_seat(trip: str) -> dict[str, str]:
    await asyncio.sleep(0.22)
    return {"seat": "12A"}


@app.tool(idempotent=False)
async def notify(text: str) -> None:
    await asyncio.sleep(0.1)


def main() -> None:
    plan = [item for line in PLAN for item in (Pause(0.11), line)]
    answer = [Pause(0.2), "Seat 12A is held on the 07:15 ferry."]
    with (
        ScriptedModel("1. finish(1)", plan, answer) as model,
        dashboard("scripts.screenshot:app", **model.settings) as page,
    ):
        # The first question loads the model's client.
        page.request.post("/runs?wait=true", data={"question": "Ready?"})
        name = {"Idempotency-Key": "ferry-tromso"}
        page.request.post("/runs?wait=true", data={"question": QUESTION}, headers=name)
        page.set_viewport_size({"width": 1440, "height": 770})
        page.goto("/#/run?id=ferry-tromso")
        page.get_by_role("region", name="Diagnosis").get_by_text("Took").wait_for()
        page.screenshot(path=ROOT / "docs/images/dashboard.png")


if __name__ == "__main__":
    main()
