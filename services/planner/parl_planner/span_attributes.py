"""The attributes of a model call's span, by OpenTelemetry's conventions for generative AI.

No message, tool definition or result goes into them.
"""

from typing import Any

from parl_planner.endpoint import Endpoint

Attributes = dict[str, Any]

_OPTIONS = {
    "model": "gen_ai.request.model",
    "stream": "gen_ai.request.stream",
    "temperature": "gen_ai.request.temperature",
    "max_tokens": "gen_ai.request.max_tokens",
    "max_completion_tokens": "gen_ai.request.max_tokens",
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "seed": "gen_ai.request.seed",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
}
_COUNTS = {
    ("prompt_tokens",): "gen_ai.usage.input_tokens",
    ("completion_tokens",): "gen_ai.usage.output_tokens",
    ("prompt_tokens_details", "cached_tokens"): "gen_ai.usage.cache_read.input_tokens",
    ("completion_tokens_details", "reasoning_tokens"): "gen_ai.usage.reasoning.output_tokens",
}


def of_endpoint(endpoint: Endpoint) -> Attributes:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": endpoint.provider,
        "server.address": endpoint.host,
        "server.port": endpoint.port,
    }


def of_request(body: dict[str, Any]) -> Attributes:
    given = ((name, body.get(key)) for key, name in _OPTIONS.items())
    found: Attributes = {name: v for name, v in given if isinstance(v, str | int | float)}
    if stop := body.get("stop"):
        found["gen_ai.request.stop_sequences"] = stop if isinstance(stop, list) else [stop]
    if "response_format" in body:
        found["gen_ai.output.type"] = "json"
    return found


def of_first_chunk(chunk: dict[str, Any]) -> Attributes:
    return {f"gen_ai.response.{key}": str(chunk[key]) for key in ("id", "model") if chunk.get(key)}


def of_usage(usage: dict[str, Any]) -> Attributes:
    found = {}
    for path, name in _COUNTS.items():
        count: Any = usage
        for key in path:
            count = count.get(key) if isinstance(count, dict) else None
        if isinstance(count, int):
            found[name] = count
    return found
