"""An agent that checks a city's weather and, if it is cold, looks for something warm to wear."""

from typing import Any

from parl_agent import Error, call_tool

COLD_BELOW = 15


async def handle_intent(intent: dict[str, Any]) -> dict[str, Any]:
    city, action = intent["city"], intent["action"]
    if action != "check_weather":
        raise Error(f'unknown action "{action}": the only one is "check_weather"')

    weather = await call_tool("weather", {"city": city})
    temperature = weather["temperature"]
    print(f"{city}: {weather['condition']}, {temperature} degrees")

    if temperature < COLD_BELOW:
        advice = "It is cold: wear a coat."
        products = await call_tool("search_shop", {"query": "coat"})
    else:
        advice = "It is warm: no coat needed."
        products = []
    return {"city": city, "temperature": temperature, "advice": advice, "products": products}
