"""An OpenAI-compatible endpoint, through the openai SDK."""

import asyncio
import logging
import os
import re
from typing import Any, Literal

import openai

from parl_planner import span_attributes
from parl_planner.budget import OUT_OF_TOKENS, Budget
from parl_planner.endpoint import Endpoint, is_openai, is_out_of_credit, skip_retry_without_credit
from parl_planner.native import STOPPED, fragments_of, text_of
from parl_planner.prompts import Message
from parl_planner.replies import Reply, StreamEnd
from parl_planner.span_attributes import Attributes
from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import Usage
from parl_schemas.settings import Settings
from parl_schemas.streams import TokenStream
from parl_schemas.values import printable

log = logging.getLogger("parl")

_AT_LIMIT = {"length", "max_tokens", "model_length"}
_FILTERED = {"content_filter", "refusal"}
_GRAMMAR_SERVERS = {"llamacpp": "llama.cpp", "vllm": "vllm"}  # By `owned_by` in their /models.
_UNSUPPORTED = re.compile(
    r"unsupported|not support|unrecognized|unknown|not permitted|not allowed|only .* allowed"
    r"|deprecated|not enabled",
    re.IGNORECASE,
)
_ABOUT_LENGTH = re.compile(r"max.{0,12}tokens|context.(?:length|window|size)", re.IGNORECASE)
_CONSTRAINTS = ("grammar", "structured_outputs", "response_format")
_NO_ACCOUNT: Any = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.Omit())


class _StreamState:
    """What the chunks of one response stream have shown so far."""

    def __init__(self, attrs: Attributes) -> None:
        self.attrs = attrs
        self.reason: str | None = None
        self.usage: Usage | None = None
        self.refusal: list[str] = []
        self.content = self.reasoning = False
        self.size = 0  # Of all that the model has written, in bytes.

    def take(self, chunk: Any, reply: Reply) -> bool:
        """Passes a chunk's content to `reply`. Returns whether the model made progress."""
        usage, further = chunk.get("usage"), False
        if "gen_ai.response.id" not in self.attrs:
            self.attrs |= span_attributes.of_first_chunk(chunk)
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            if text := text_of(delta.get("content")):
                self.content = True
                reply.text(text)
            elif delta.get("content"):  # A list of parts with no text part.
                self.reasoning = True
            for fragment in fragments_of(delta):
                reply.tool_call(fragment)
            if delta.get("refusal"):
                self.refusal.append(delta["refusal"])
            self.reasoning |= bool(delta.get("reasoning_content") or delta.get("reasoning"))
            self.reason = choice.get("finish_reason") or self.reason
            usage = usage or choice.get("usage")
            if written := [value for key, value in delta.items() if value and key != "role"]:
                further = True
                self.size += sum(len(str(value).encode(errors="replace")) for value in written)
        if usage:
            counts = (int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens"))
            self.usage = Usage(0, *counts)
            self.attrs |= span_attributes.of_usage(usage)
        return further


class Model:
    def __init__(self, settings: Settings) -> None:
        self.endpoint = endpoint = Endpoint.of(settings.model_url)
        secret, inherits = settings.model_api_key, is_openai(settings.model_url)
        inherited = os.getenv("OPENAI_API_KEY", "") if inherits else ""
        self._key = (secret.get_secret_value() if secret else inherited).strip()
        # Checked here, because the HTTP library would quote an invalid key in its error.
        self._key_is_valid = self._key.isascii() and self._key.isprintable()
        self._silence_s = settings.model_timeout_ms / 1000
        # Halved, so that three tries at connecting take about twice `connect_timeout_ms`.
        self._connect_s = settings.connect_timeout_ms / 2000
        headers = {} if inherits else dict(_NO_ACCOUNT)
        if endpoint.provider.startswith("azure"):
            headers["api-key"] = self._key  # Azure's older API reads a bearer as an Entra token.
        # The SDK retries 408, 409, 429, 5xx and lost connections, and waits as Retry-After says.
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.base_url,
            api_key=self._key or "none",  # The SDK insists on one; local servers don't.
            timeout=openai.Timeout(self._silence_s, connect=self._connect_s),
            max_retries=settings.model_retries,
            default_headers=headers,
            http_client=openai.DefaultAsyncHttpxClient(
                event_hooks={"response": [skip_retry_without_credit]}
            ),
        )
        url = self._client.base_url
        self._name = f"the model {settings.model} at {url.scheme}://{url.netloc.decode()}{url.path}"
        self._options = {
            "model": settings.model,
            "stream_options": {"include_usage": True},
            "temperature": settings.model_temperature,
            "max_tokens": settings.model_max_tokens,
            **settings.model_options,
        }
        self._refused: set[str] = set()  # The parameters that the endpoint has refused.
        hosted = settings.model_url is None and settings.model_grammar == "auto"
        self._dialect: str = "none" if hosted else settings.model_grammar
        self._probing = asyncio.Lock()

    async def close(self) -> None:
        await self._client.close()

    async def has_grammars(self) -> bool:
        """Whether the server can hold the model to a grammar."""
        async with self._probing:
            if self._dialect == "auto" and self._key_is_valid:
                await self._probe()
        return self._dialect in _GRAMMAR_SERVERS.values()

    async def _probe(self) -> None:
        client = self._client.with_options(max_retries=0, timeout=self._connect_s)
        try:
            listed: Any = await client.get(f"/models{self.endpoint.query}", cast_to=object)
            self._dialect = _GRAMMAR_SERVERS.get(listed["data"][0]["owned_by"], "none")
        except openai.APIError as error:
            starting = isinstance(error, openai.APIStatusError) and error.status_code == 503
            if not starting and type(error) is not openai.APIConnectionError:
                self._dialect = "none"
        except (LookupError, TypeError, ValueError):
            self._dialect = "none"

    def grammar(self, rules: str) -> dict[str, Any]:
        """The part of a request that asks for this grammar."""
        asked = {"grammar": rules}
        return {"structured_outputs": asked} if self._dialect == "vllm" else asked

    async def stream(
        self,
        messages: list[Message],
        extra: dict[str, Any],
        reply: Reply,
        attrs: Attributes,
        budget: Budget | None = None,
    ) -> StreamEnd:
        """Streams one completion into `reply`, and fills in its span's `attrs` on the way."""
        attrs |= span_attributes.of_endpoint(self.endpoint)
        if not self._key_is_valid:
            what = "can't be sent its API key, which has odd characters"
            return self._failed("error", "bad_key", what)
        own = self._options.get("max_completion_tokens") or self._options["max_tokens"]
        cap = budget.for_reply if budget and (own is None or budget.for_reply < own) else None
        while True:
            body, asked_at = self._body(messages, extra, cap), asyncio.get_running_loop().time()
            attrs |= span_attributes.of_request(body)
            try:
                # Untyped, which reads a chunk several times faster, and takes any server's shape.
                stream = await self._client.post(
                    f"/chat/completions{self.endpoint.query}",
                    body=body,
                    cast_to=object,
                    stream=True,
                    stream_cls=openai.AsyncStream[object],
                )
            except openai.APIStatusError as error:
                detail = error.body.get("message") if isinstance(error.body, dict) else None
                is_refusal = error.status_code in (400, 422)
                if is_refusal and self._adapt(str(error.body), body):
                    continue
                if is_refusal and cap is not None and _ABOUT_LENGTH.search(str(error.body)):
                    cap = None  # It is over the model's own limit, so that limit will do.
                    continue
                what = f"answered {error.status_code}"
                what += " (the account has no credit left)" * is_out_of_credit(error.body)
                return self._failed("error", str(error.status_code), what, detail or error.body)
            except openai.APITimeoutError:
                what = "did not answer in time; check PARL_MODEL_URL"
                return self._failed("error", "timeout", what)
            except openai.APIConnectionError:
                return self._failed("error", "connection", "can't be reached; check PARL_MODEL_URL")
            else:
                seen = _StreamState(attrs)
                ending = await self._read(stream, body, reply, seen, asked_at)
                if budget is not None and ending.usage is None:
                    ending = ending._replace(usage=budget.estimate(seen.size))
                is_spent = cap is not None and ending.end == "length"
                return ending._replace(error_type=OUT_OF_TOKENS) if is_spent else ending

    async def ping(self) -> str | None:
        """Why the model can't be used, or None if it can. This costs a few tokens."""
        asked = [("system", "Be brief."), ("user", "Say OK.")]
        messages = [{"role": role, "content": text} for role, text in asked]
        request = PlanRequest(request_id="ping", round=0, kind="plan", catalog="")
        ignored = Reply(request, TokenStream(request, 0, lambda tokens: None))
        return (await self.stream(messages, {}, ignored, {})).error

    def _body(
        self, messages: list[Message], extra: dict[str, Any], cap: int | None
    ) -> dict[str, Any]:
        body = {**self._options, **extra, "messages": messages, "stream": True}
        if cap is not None:
            body["max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"] = cap
        if "max_tokens" in self._refused:
            body.setdefault("max_completion_tokens", body["max_tokens"])
        if "system" in self._refused:
            first, second, *rest = messages
            joined = {"role": "user", "content": f"{first['content']}\n\n{second['content']}"}
            body["messages"] = [joined, *rest]
        return {k: v for k, v in body.items() if v is not None and k not in self._refused}

    def _adapt(self, complaint: str, body: dict[str, Any]) -> bool:
        """Stops sending the parameters that an error complains of. True if there were any."""
        about_grammar = "grammar" in complaint.lower()
        names = [n for n in _CONSTRAINTS if n in body and (about_grammar or n in complaint)]
        if not names and _UNSUPPORTED.search(complaint):
            optional = ("temperature", "max_tokens", "stream_options")
            names = [name for name in optional if name in body and name in complaint]
            if body["messages"][0]["role"] == "system" and re.search(
                r"'system'|system role|(?:system|developer) instruction", complaint, re.IGNORECASE
            ):
                names.append("system")
        for name in names:
            self._stop_sending(name)
        return bool(names)

    def _stop_sending(self, name: str) -> None:
        if name not in self._refused and name != "max_tokens":  # `max_tokens` is only renamed.
            log.warning("%s does not work with %s, so that is left out", self._name, name)
        self._refused.add(name)

    async def _read(
        self,
        stream: "openai.AsyncStream[object]",
        body: dict[str, Any],
        reply: Reply,
        seen: _StreamState,
        asked_at: float,
    ) -> StreamEnd:
        now = asyncio.get_running_loop().time
        try:
            # The SDK's time-out is on bytes, and a server may send pings for a model that hangs.
            async with stream, asyncio.timeout(self._silence_s) as stall:
                async for chunk in stream:
                    seen.attrs.setdefault("gen_ai.response.time_to_first_chunk", now() - asked_at)
                    if seen.take(chunk, reply):
                        stall.reschedule(now() + self._silence_s)
        except Exception as error:  # The SDK does not wrap all that a bad stream can raise.
            if seen.reason is None and "Timeout" in type(error).__name__:
                return self._failed("broken", "timeout", f"sent nothing for {self._silence_s:g} s")
            if seen.reason is None and is_out_of_credit(getattr(error, "body", None)):
                return self._failed("error", "no_credit", "has no credit left", error)
            if seen.reason is None:
                cause = str(error) or type(error).__name__
                return self._failed("broken", "broken_stream", "broke off", cause)
        if seen.reason is not None:
            seen.attrs["gen_ai.response.finish_reasons"] = [str(seen.reason)]
        ending = self._classify_end(seen, body)
        if ending.error is None:
            reply.close(whole=ending.end == "stop")
        return ending._replace(usage=seen.usage)

    def _classify_end(self, seen: _StreamState, body: dict[str, Any]) -> StreamEnd:
        if seen.refusal:
            return self._failed("error", "refusal", "refused", "".join(seen.refusal))
        if seen.reason is None:
            return self._failed("broken", "broken_stream", "ended its stream without finishing")
        reason = str(seen.reason).lower()
        if reason in _FILTERED:
            return self._failed("error", "content_filter", "was stopped by its content filter")
        if reason in _AT_LIMIT:
            return StreamEnd("length")
        if reason not in STOPPED:
            return self._failed("broken", "broken_stream", "stopped early", seen.reason)
        if seen.reasoning and not seen.content and (names := body.keys() & _CONSTRAINTS):
            # The chat template opened a reasoning block, which the constraint never lets close.
            self._stop_sending(names.pop())
            return self._failed("broken", "only_reasoning", "wrote its whole reply as reasoning")
        return StreamEnd("stop")

    def _failed(
        self, end: Literal["broken", "error"], error_type: str, what: str, detail: object = None
    ) -> StreamEnd:
        text = str(detail or "")
        if self._key:  # Servers quote a key that they refuse, and this text goes to a topic.
            text = text.replace(self._key, "[the API key]")
        text = f"{self._name} {what}: {text}" if text else f"{self._name} {what}"
        return StreamEnd(end, printable(" ".join(text.split()), 400), error_type=error_type)
