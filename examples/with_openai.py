"""Your own loop on the OpenAI SDK. PARL runs the calls, each as soon as it has streamed in.

Set OPENAI_API_KEY, and OPENAI_BASE_URL and MODEL for another provider. Then:

    python -m examples.with_openai
"""

import os

from openai import OpenAI

import parl
from examples.weather import app

model = OpenAI()
messages = [{"role": "user", "content": "Is it colder in Oslo or Rome?"}]

with parl.connect_blocking(app) as client:
    while True:
        stream = model.chat.completions.create(
            model=os.getenv("MODEL", "gpt-5"),
            messages=messages,
            tools=client.tool_definitions(),
            stream=True,
        )
        results = client.run_tool_calls(stream)
        messages += results.assistant + results
        if not results:
            break

print(results.text)
