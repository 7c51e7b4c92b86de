"""An OpenAI-compatible endpoint, through the openai SDK."""

import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import openai

from parl_planner.prompts import Message
from parl_schemas.outcomes import Usage
from parl_schemas.settings import Settings
from parl_schemas.values import printable


class Ending(NamedTuple):
    end: Literal["stop", "length", "broken", "error"]
    error: str | None = None
    usage: Usage | None = None


class Model:
    def __init__(self, settings: Settings) -> None:
        secret = settings.model_api_key
        self._key = secret.get_secret_value() if secret else os.environ.get("OPENAI_API_KEY")
        client = openai.AsyncOpenAI(
            base_url=settings.model_url,
            api_key=self._key or "none",  # The SDK insists on one; local servers don't.
            # It tries three times, and all three are to fit about twice the connect time-out.
            timeout=openai.Timeout(
                settings.model_timeout_ms / 1000, connect=settings.connect_timeout_ms / 2000
            ),
        )
        self._client = client
        self._completions = client.chat.completions  # A slow import, kept off the event loop.
        url = client.base_url
        self._name = f"the model {settings.model} at {url.scheme}://{url.netloc.decode()}{url.path}"
        self._options: dict[str, Any] = {"model": settings.model}
        if settings.model_temperature is not None:
            self._options["temperature"] = settings.model_temperature
        if settings.model_max_tokens is not None:
            # OpenAI's reasoning models refuse the old name, which other servers know best.
            limit = "max_completion_tokens" if url.host == "api.openai.com" else "max_tokens"
            self._options[limit] = settings.model_max_tokens

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, messages: list[Message], on_text: Callable[[str], None]) -> Ending:
        request: Any = {"messages": messages, "stream_options": {"include_usage": True}}
        try:
            stream = await self._completions.create(stream=True, **request, **self._options)
        except openai.APIStatusError as error:
            detail = error.body.get("message") if isinstance(error.body, dict) else error.body
            return self._failed("error", f"answered {error.status_code}", detail)
        except openai.APITimeoutError:
            return self._failed("error", "did not answer in time; check PARL_MODEL_URL")
        except openai.APIConnectionError:
            return self._failed("error", "can't be reached; check PARL_MODEL_URL")

        reason, usage = None, None
        try:
            async with stream:
                async for chunk in stream:
                    if chunk.usage is not None:
                        usage = Usage(
                            prompt_tokens=chunk.usage.prompt_tokens or 0,
                            completion_tokens=chunk.usage.completion_tokens or 0,
                        )
                    for choice in chunk.choices or ():
                        if choice.delta and choice.delta.content:
                            on_text(choice.delta.content)
                        reason = choice.finish_reason or reason
        except Exception as error:  # The SDK does not wrap all that a bad stream can raise.
            if reason is None:
                return self._failed("broken", "broke off", str(error) or type(error).__name__)
        if reason is None:
            return self._failed("broken", "ended its stream without finishing")
        if reason == "content_filter":
            return self._failed("error", "was stopped by its content filter")
        return Ending("length" if reason == "length" else "stop", usage=usage)

    def _failed(self, end: Literal["broken", "error"], what: str, detail: object = None) -> Ending:
        text = f"{self._name} {what}" + (f": {detail}" if detail else "")
        if self._key:  # Servers quote a key that they refuse, and this text goes to a topic.
            text = text.replace(self._key, "[the API key]")
        return Ending(end, printable(" ".join(text.split()), 400))
